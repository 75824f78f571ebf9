package nomad

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (s *server) createSnapshots(w http.ResponseWriter, r *http.Request) (writeReply, error) {
	var request snapshotsRequest
	var reply writeReply
	if err := httpio.Decode(w, r, &request); err != nil {
		return reply, err
	}
	if err := checkNamespace(request.Namespace); err != nil {
		return reply, err
	}
	if len(request.Snapshots) == 0 {
		return reply, volume.Errorf(volume.ErrInvalid, "the request has no snapshot: list at least one in Snapshots")
	}
	for _, spec := range request.Snapshots {
		made, err := s.createSnapshot(r.Context(), spec)
		if err != nil {
			return reply, err
		}
		reply.Snapshots = append(reply.Snapshots, made)
	}
	return reply, nil
}

func (s *server) createSnapshot(ctx context.Context, spec snapshotSpec) (snapshotInfo, error) {
	if spec.SourceVolumeID == "" {
		return snapshotInfo{}, volume.Errorf(volume.ErrInvalid, "a snapshot needs a SourceVolumeID")
	}
	source, err := s.volume(ctx, spec.SourceVolumeID)
	if err != nil {
		return snapshotInfo{}, err
	}
	if spec.PluginID != "" && spec.PluginID != source.Plugin {
		return snapshotInfo{}, volume.Errorf(volume.ErrInvalid, "volume %s belongs to plugin %s, not %.80q", source.Name, source.Plugin, spec.PluginID)
	}
	if spec.Name == "" {
		spec.Name = fmt.Sprintf("%.200s-%s", source.Name, s.clock.Now().UTC().Format("20060102-150405.000"))
	}
	made, err := s.m.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: source.Name, Name: spec.Name, Parameters: spec.Parameters})
	return describeSnapshot(made, source), err
}

func (s *server) listSnapshots(r *http.Request) (answer, error) {
	params := r.URL.Query()
	plugin := params.Get("plugin_id")
	all, err := s.m.ListSnapshots(r.Context(), manager.ListSnapshotsRequest{Plugin: plugin})
	if plugin != "" && len(all.Snapshots) == 0 && (err == nil || absent(err)) {
		_, err = s.plugin(r.Context(), plugin)
	}
	if err != nil {
		return answer{}, err
	}
	volumes, err := s.m.List(r.Context(), manager.ListRequest{Plugin: plugin})
	if err != nil {
		return answer{}, err
	}
	sources := byName(volumes.Volumes)
	var list snapshotList
	for _, snapshot := range all.Snapshots {
		list.Snapshots = append(list.Snapshots, describeSnapshot(snapshot, sources[snapshot.Volume]))
	}
	list.Snapshots, list.NextToken, err = page(params, list.Snapshots, func(s snapshotInfo) string { return s.ID })
	return answer{list, list.NextToken}, err
}

func (s *server) deleteSnapshot(_ http.ResponseWriter, r *http.Request) (writeReply, error) {
	id, err := required(r.URL.Query(), "snapshot_id")
	if err != nil {
		return writeReply{}, err
	}
	snapshot, err := s.snapshot(r.Context(), r.URL.Query().Get("plugin_id"), id)
	if err != nil {
		return writeReply{}, err
	}
	if _, err := s.m.DeleteSnapshot(r.Context(), manager.DeleteSnapshotRequest{Name: snapshot.Name}); err != nil {
		return writeReply{}, err
	}
	s.release(r.Context(), snapshot.Secrets.Provision)
	return writeReply{}, nil
}

// snapshot finds a snapshot by its name, or else by a handle that only it has.
func (s *server) snapshot(ctx context.Context, plugin, id string) (manager.Snapshot, error) {
	all, err := s.m.ListSnapshots(ctx, manager.ListSnapshotsRequest{Plugin: plugin})
	if err != nil {
		return manager.Snapshot{}, err
	}
	if i := slices.IndexFunc(all.Snapshots, func(s manager.Snapshot) bool { return s.Name == id }); i >= 0 {
		return all.Snapshots[i], nil
	}
	if found := slices.DeleteFunc(all.Snapshots, func(s manager.Snapshot) bool { return s.Handle != id }); len(found) == 1 {
		return found[0], nil
	}
	return manager.Snapshot{}, volume.Errorf(volume.ErrNotFound, "snapshot %.80q not found: %v", id, volume.Remedy{Action: volume.DoListSnapshots})
}

func describeSnapshot(snapshot manager.Snapshot, source manager.Volume) snapshotInfo {
	info := snapshotInfo{
		ID: snapshot.Name, Name: snapshot.Name,
		PluginID:       snapshot.Plugin,
		SourceVolumeID: idOf(snapshot.Volume),
		SizeBytes:      snapshot.Size,
		CreateTime:     unixNano(snapshot.Created) / int64(time.Second),
		IsReady:        snapshot.State == manager.StateCreated,
	}
	if !source.Created.After(snapshot.Created) { // or it only has the source's name
		info.ExternalSourceVolumeID = source.Handle
	}
	return info
}
