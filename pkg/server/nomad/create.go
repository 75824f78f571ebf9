package nomad

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (s *server) create(w http.ResponseWriter, r *http.Request) (writeReply, error) {
	return s.addVolumes(w, r, s.provision)
}

func (s *server) register(w http.ResponseWriter, r *http.Request) (writeReply, error) {
	return s.addVolumes(w, r, s.adopt)
}

// addFunc adds one volume. Have is the volume that has its name, or zero.
type addFunc func(ctx context.Context, spec volumeSpec, options manager.Options, have manager.Volume) (manager.Volume, error)

// addVolumes checks every volume of the request, then adds them in order and
// stops at the first failure.
func (s *server) addVolumes(w http.ResponseWriter, r *http.Request, add addFunc) (writeReply, error) {
	var request volumesRequest
	var reply writeReply
	if err := httpio.Decode(w, r, &request); err != nil {
		return reply, err
	}
	if err := checkNamespace(request.Namespace); err != nil {
		return reply, err
	}
	if len(request.Volumes) == 0 {
		return reply, volume.Errorf(volume.ErrInvalid, "the request has no volume: list at least one in Volumes")
	}
	if id := r.PathValue("id"); id != "" && id != request.Volumes[0].ID {
		return reply, volume.Errorf(volume.ErrInvalid, "the path names volume %.80q and the body %.80q: use one ID", id, request.Volumes[0].ID)
	}
	options := make([]manager.Options, len(request.Volumes))
	for i, spec := range request.Volumes {
		var err error
		if options[i], err = spec.options(); err != nil {
			return reply, err
		}
	}
	for i, spec := range request.Volumes {
		v, err := s.add(r.Context(), nameOf(spec.ID), spec.Secrets, func(refs volume.SecretRefs) (manager.Volume, error) {
			options[i].Secrets = refs
			have, _ := s.volume(r.Context(), spec.ID) // the call that follows meets any failure too
			return add(r.Context(), spec, options[i], have)
		})
		if err != nil {
			return reply, err
		}
		for _, warning := range v.Warnings {
			reply.Warnings += fmt.Sprintf("volume %s: %s\n", spec.ID, volume.Reword(warning, v.Remedies, advice.Command))
		}
		if most := spec.RequestedCapacityMax; most > 0 && v.Size > most {
			reply.Warnings += fmt.Sprintf("volume %s has %d bytes, which is more than capacity_max\n", spec.ID, v.Size)
		}
		plugins, _ := s.plugins(r.Context(), v.Plugin) // the volume is made, whatever the plugin's health
		reply.Volumes = append(reply.Volumes, describe(v, plugins[v.Plugin]))
	}
	return reply, nil
}

func (s *server) provision(ctx context.Context, spec volumeSpec, options manager.Options, have manager.Volume) (manager.Volume, error) {
	request := manager.ProvisionRequest{
		Name:         nameOf(spec.ID),
		Plugin:       spec.PluginID,
		Size:         cmp.Or(spec.RequestedCapacityMin, spec.RequestedCapacityMax),
		Options:      options,
		FromSnapshot: spec.SnapshotID,
		// Under Nomad, creating a deregistered volume again finds its data.
		CheckBackend: true,
	}
	err := s.checkPlace(ctx, spec)
	if err == nil && spec.CloneID != "" {
		request.Clone, err = s.volumeName(ctx, spec.PluginID, spec.CloneID)
	}
	if err == nil && spec.SnapshotID != "" && spec.SnapshotID != have.FromSnapshot { // whose snapshot may be gone
		var snapshot manager.Snapshot
		snapshot, err = s.snapshot(ctx, spec.PluginID, spec.SnapshotID)
		request.FromSnapshot = snapshot.Name
	}
	if err != nil {
		return manager.Volume{}, err
	}
	return s.createOrAmend(ctx, spec, request, have)
}

// checkPlace refuses a required topology that this node is not in, for a volume
// is made where the node that makes it can reach it.
func (s *server) checkPlace(ctx context.Context, spec volumeSpec) error {
	places := spec.RequestedTopologies.Required
	if len(places) == 0 {
		return nil
	}
	if spec.PluginID == "" {
		return spec.refuse("a topology_request needs a plugin_id")
	}
	plugin, err := s.plugin(ctx, spec.PluginID)
	if err == nil && !slices.ContainsFunc(places, func(place topology) bool { return place.Segments.Contains(plugin.Topology) }) {
		err = spec.refuse("node " + s.m.Node() + " is in none of the required topologies: ask the agent of a node that is, or drop the requirement")
	}
	return err
}

// adopt imports a volume without owning it. As under Nomad, a blank one gets a
// filesystem when it is first used.
func (s *server) adopt(ctx context.Context, spec volumeSpec, options manager.Options, have manager.Volume) (manager.Volume, error) {
	if spec.ExternalID == "" {
		return manager.Volume{}, spec.refuse("external_id is required: give the volume's handle at its backend, or create the volume")
	}
	places := spec.Topologies
	if len(places) == 0 {
		places = spec.RequestedTopologies.Required
	}
	request := manager.ImportRequest{
		Name:          nameOf(spec.ID),
		Plugin:        spec.PluginID,
		Handle:        spec.ExternalID,
		Options:       options,
		Size:          cmp.Or(spec.Capacity, spec.RequestedCapacityMin),
		Context:       spec.Context,
		FormatIfBlank: !options.Block && !options.Access.ReadOnly(),
	}
	for _, place := range places {
		request.Topology = append(request.Topology, place.Segments)
	}
	return s.registerOrAmend(ctx, spec, request, have)
}
