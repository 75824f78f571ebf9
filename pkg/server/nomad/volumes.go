package nomad

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (s *server) listVolumes(r *http.Request) (answer, error) {
	params := r.URL.Query()
	stubs := []volumeStub{}
	if params.Get("type") != "csi" {
		return answer{body: stubs}, nil
	}
	all, err := s.m.List(r.Context(), manager.ListRequest{})
	if err != nil {
		return answer{}, err
	}
	plugin, node := params.Get("plugin_id"), params.Get("node_id")
	volumes, next, err := page(params, slices.DeleteFunc(all.Volumes, func(v manager.Volume) bool {
		return !strings.HasPrefix(idOf(v.Name), params.Get("prefix")) ||
			plugin != "" && v.Plugin != plugin ||
			node != "" && !slices.Contains(holders(v), node)
	}), func(v manager.Volume) string { return idOf(v.Name) })
	if err != nil || len(volumes) == 0 {
		return answer{body: stubs}, err
	}
	// Ask no backend about its health but the one that the page needs.
	if plugin = volumes[0].Plugin; slices.ContainsFunc(volumes, func(v manager.Volume) bool { return v.Plugin != plugin }) {
		plugin = ""
	}
	plugins, err := s.plugins(r.Context(), plugin)
	if err != nil {
		return answer{}, err
	}
	for _, v := range volumes {
		stubs = append(stubs, describe(v, plugins[v.Plugin]).volumeStub)
	}
	return answer{stubs, next}, nil
}

func (s *server) getVolume(r *http.Request) (answer, error) {
	v, err := s.volume(r.Context(), r.PathValue("id"))
	if err != nil {
		return answer{}, err
	}
	plugins, err := s.plugins(r.Context(), v.Plugin)
	return answer{body: describe(v, plugins[v.Plugin])}, err
}

func (s *server) listExternal(r *http.Request) (answer, error) {
	params := r.URL.Query()
	plugin, err := required(params, "plugin_id")
	if err != nil {
		return answer{}, err
	}
	if _, err := s.plugin(r.Context(), plugin); err != nil {
		return answer{}, err
	}
	backend, err := s.m.Discover(r.Context(), manager.DiscoverRequest{Plugin: plugin, All: true})
	if err != nil {
		return answer{}, err
	}
	if len(backend.Failed) > 0 { // part of a list would pass for all of it
		return answer{}, volume.Errorf(volume.ErrUnavailable, "plugin %s cannot list its volumes: %s", plugin, backend.Failed[0].Error)
	}
	known, err := s.m.List(r.Context(), manager.ListRequest{Plugin: plugin})
	if err != nil {
		return answer{}, err
	}
	records := byName(known.Volumes)
	var list externalList
	for _, b := range backend.Volumes {
		v := records[b.Volume]
		list.Volumes = append(list.Volumes, externalVolume{
			ExternalID:               b.Handle,
			CapacityBytes:            b.Size,
			VolumeContext:            b.Context,
			CloneID:                  idOf(v.Clone),
			SnapshotID:               v.FromSnapshot,
			PublishedExternalNodeIDs: holders(v),
			IsAbnormal:               abnormal(v.State),
			Status:                   string(v.State),
		})
	}
	list.Volumes, list.NextToken, err = page(params, list.Volumes, func(v externalVolume) string { return v.ExternalID })
	return answer{body: list}, err // a handle is free text, and may not fit a header
}

func (s *server) deregister(_ http.ResponseWriter, r *http.Request) (writeReply, error) {
	force, err := flag(r.URL.Query(), "force")
	if err != nil {
		return writeReply{}, err
	}
	name := nameOf(r.PathValue("id"))
	return writeReply{}, s.remove(r.Context(), name, func() error {
		result, err := s.m.Forget(r.Context(), manager.ForgetRequest{Volume: name, Force: force})
		if len(result.Abandoned) > 0 { // Nomad's client reads no reply here
			s.log.Warn("deregistered by force", "volume", name, "abandoned", result.Abandoned)
		}
		return err
	})
}

func (s *server) delete(_ http.ResponseWriter, r *http.Request) (writeReply, error) {
	name, err := s.volumeName(r.Context(), "", r.PathValue("id"))
	if err != nil {
		return writeReply{}, err
	}
	return writeReply{}, s.remove(r.Context(), name, func() error {
		_, err := s.m.Delete(r.Context(), manager.DeleteRequest{Volume: name, Reclaim: true})
		return err
	})
}

func (s *server) detach(_ http.ResponseWriter, r *http.Request) (writeReply, error) {
	node, err := required(r.URL.Query(), "node")
	if err != nil {
		return writeReply{}, err
	}
	force, err := flag(r.URL.Query(), "force")
	if err != nil {
		return writeReply{}, err
	}
	v, err := s.volume(r.Context(), r.PathValue("id"))
	if err == nil {
		_, err = s.m.Detach(r.Context(), manager.DetachRequest{Volume: v.Name, Node: node, Force: force})
	}
	return writeReply{}, err
}

// volume finds a volume by its Nomad ID, or by its name.
func (s *server) volume(ctx context.Context, id string) (manager.Volume, error) {
	if volume.CheckName("volume", nameOf(id)) != nil {
		return manager.Volume{}, volume.Errorf(volume.ErrNotFound, "volume %.80q not found", id)
	}
	return s.m.Get(ctx, manager.GetRequest{Volume: nameOf(id)})
}

// volumeName reads an id where Nomad's users give either a volume's ID or its
// ExternalID. Anything unknown is taken for an ID.
func (s *server) volumeName(ctx context.Context, plugin, id string) (string, error) {
	all, err := s.m.List(ctx, manager.ListRequest{Plugin: plugin})
	if err != nil {
		return "", err
	}
	switch found := slices.DeleteFunc(all.Volumes, func(v manager.Volume) bool { return v.Name != nameOf(id) && v.Handle != id }); len(found) {
	case 0:
		return nameOf(id), nil
	case 1:
		return found[0].Name, nil
	default:
		return "", volume.Errorf(volume.ErrConflict, "%q is the ID or the external ID of both %s and %s: give the volume's other one, or use the berth command", id, idOf(found[0].Name), idOf(found[1].Name))
	}
}

func byName(volumes []manager.Volume) map[string]manager.Volume {
	index := make(map[string]manager.Volume, len(volumes))
	for _, v := range volumes {
		index[v.Name] = v
	}
	return index
}

// absent reports whether err says that a name is unknown or impossible.
func absent(err error) bool {
	return errors.Is(err, volume.ErrNotFound) || errors.Is(err, volume.ErrInvalid)
}
