package server

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// startNomad returns an agent and Nomad's own client of it.
func startNomad(t *testing.T, config string) (*agentproc.Agent, *nomad.Client) {
	t.Helper()
	a := agentproc.New(t, config)
	c, err := nomad.NewClient(&nomad.Config{Address: "unix://" + a.Socket})
	check(t, err)
	t.Cleanup(c.Close)
	return a, c
}

func spec(id, plugin string) *nomad.CSIVolume {
	return &nomad.CSIVolume{
		ID: id, Name: id, Namespace: "default", PluginID: plugin, RequestedCapacityMin: size,
		RequestedCapabilities: []*nomad.CSIVolumeCapability{
			{AccessMode: nomad.CSIVolumeAccessModeSingleNodeReader, AttachmentMode: nomad.CSIVolumeAttachmentModeFilesystem},
			{AccessMode: nomad.CSIVolumeAccessModeSingleNodeWriter, AttachmentMode: nomad.CSIVolumeAttachmentModeFilesystem},
		},
	}
}

func create(t *testing.T, c *nomad.Client, v *nomad.CSIVolume) *nomad.CSIVolume {
	t.Helper()
	made, _, err := c.CSIVolumes().Create(v, nil)
	check(t, err)
	return made[0]
}

func wantStatus(t *testing.T, err error, status int) {
	t.Helper()
	var reply nomad.UnexpectedResponseError
	if !errors.As(err, &reply) || reply.StatusCode() != status {
		t.Errorf("got %v, want status %d", err, status)
	}
}

func TestNomadCreateInfoDelete(t *testing.T) {
	a, c := startNomad(t, config)
	volumes := c.CSIVolumes()
	made := create(t, c, spec("db", "loop"))
	if again := create(t, c, spec("db", "loop")); again.ExternalID != made.ExternalID {
		t.Errorf("a repeat made %s beside %s", again.ExternalID, made.ExternalID)
	}
	mount(t, a, "db", "writer", false)
	mount(t, a, "db", "reader", true)

	v, _, err := volumes.Info("db", nil)
	check(t, err)
	got := fmt.Sprintln(v.ID, v.Namespace, v.PluginID, v.Provider, v.Capacity, v.AccessMode, v.AttachmentMode, v.Schedulable, v.NodesHealthy, v.NodesExpected,
		slices.Collect(maps.Keys(v.WriteAllocs)), slices.Collect(maps.Keys(v.ReadAllocs)), len(v.Allocations), v.Allocations[0].NodeID)
	if want := "db default loop loop 16777216 single-node-writer file-system true 1 1 [writer] [reader] 2 node-1\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}

	wantStatus(t, volumes.DeleteOpts(&nomad.CSIVolumeDeleteRequest{ExternalVolumeID: "db"}, nil), 409)
	wantStatus(t, volumes.Detach("db", "node-1", nil), 409)
	wantStatus(t, volumes.Detach("db", "node-2", nil), 501) // there is no cluster
	unmount(t, a, "writer")
	unmount(t, a, "reader")
	check(t, volumes.Detach("db", "node-1", nil))
	check(t, volumes.DeleteOpts(&nomad.CSIVolumeDeleteRequest{ExternalVolumeID: made.ExternalID}, nil))
	_, _, err = volumes.Info("db", nil)
	wantStatus(t, err, 404)
	if external, _, err := volumes.ListExternal("loop", &nomad.QueryOptions{}); err != nil || len(external.Volumes) > 0 {
		t.Errorf("the backend still has %v (%v)", external, err)
	}

	raw := &nomad.CSIVolume{ID: "raw", PluginID: "loop", RequestedCapacityMax: size, AttachmentMode: nomad.CSIVolumeAttachmentModeBlockDevice}
	if v := create(t, c, raw); v.AttachmentMode != raw.AttachmentMode || v.AccessMode != nomad.CSIVolumeAccessModeSingleNodeWriter {
		t.Errorf("a raw volume is %s and %s", v.AttachmentMode, v.AccessMode)
	}
}

func TestNomadRegisterDeregister(t *testing.T) {
	a, c := startNomad(t, config)
	volumes, old := c.CSIVolumes(), spec("old", "loop")
	old.ExternalID = a.Image("old image.img")
	for range 2 {
		_, err := volumes.Register(old, nil)
		check(t, err)
	}
	wantStatus(t, volumes.DeleteOpts(&nomad.CSIVolumeDeleteRequest{ExternalVolumeID: old.ExternalID}, nil), 409) // not Berth's to delete
	write(t, mount(t, a, "old", "web", false), "kept")
	described, _, err := volumes.Info("old", nil)
	check(t, err)

	wantStatus(t, volumes.Deregister("old", false, nil), 409)
	check(t, volumes.Deregister("old", true, nil))
	if mounts := testenv.Mounts(t, a.Root); len(mounts) > 0 {
		t.Errorf("left mounted: %v", mounts)
	}
	_, err = volumes.Register(described, nil) // a reply serves as a request
	check(t, err)
	wantData(t, mount(t, a, "old", "web", false), "kept")
	unmount(t, a, "web")
	check(t, volumes.Deregister("old", false, nil))
}

func TestNomadRegisterFormatsOnlyWhatIsBlank(t *testing.T) {
	a, c := startNomad(t, config)
	raw := spec("raw", "loop")
	raw.ExternalID = a.Image("raw.img")
	contents := append(make([]byte, size-1), 1) // no signature, and yet not blank
	check(t, os.WriteFile(raw.ExternalID, contents, 0o600))
	_, err := c.CSIVolumes().Register(raw, nil)
	check(t, err)
	_, err = a.SetUp(t.Context(), manager.SetUpRequest{Volume: "raw", Workload: "web"})
	if now, _ := os.ReadFile(raw.ExternalID); !errors.Is(err, volume.ErrNeedsRepair) || !bytes.Equal(now, contents) {
		t.Errorf("want the mount refused (%v) and the image as it was", err)
	}
}

func TestNomadLists(t *testing.T) {
	a, c := startNomad(t, config)
	volumes := c.CSIVolumes()
	for id, plugin := range map[string]string{"db-1": "loop", "db-2": "other", "logs": "loop"} {
		create(t, c, spec(id, plugin))
	}
	mount(t, a, "logs", "web", false)
	for want, query := range map[string]nomad.QueryOptions{
		"[db-1 db-2 logs] ": {Namespace: "*"},
		"[db-1 db-2] ":      {Prefix: "db"},
		"[db-2] ":           {Params: map[string]string{"plugin_id": "other"}},
		"[logs] ":           {Params: map[string]string{"node_id": "node-1"}},
		"[] ":               {Params: map[string]string{"node_id": "node-2"}},
		"[db-1 db-2] logs":  {PerPage: 2},
		"[db-2] logs":       {PerPage: 1, NextToken: "db-2"},
		"[logs] db-2":       {PerPage: 1, Reverse: true},
	} {
		stubs, meta, err := volumes.List(&query)
		check(t, err)
		var ids []string
		for _, stub := range stubs {
			if ids = append(ids, stub.ID); (stub.CurrentWriters == 1) != (stub.ID == "logs") || !stub.Schedulable {
				t.Errorf("listed %+v", stub)
			}
		}
		if slices.Sort(ids); fmt.Sprint(ids, " ", meta.NextToken) != want {
			t.Errorf("got %v and token %q, want %s", ids, meta.NextToken, want)
		}
	}

	check(t, volumes.Deregister("db-1", false, nil)) // the backend keeps it
	var published []string
	for query, pages := (&nomad.QueryOptions{PerPage: 1}), 0; pages == 0 || query.NextToken != ""; pages++ {
		external, _, err := volumes.ListExternal("loop", query)
		if err != nil || len(external.Volumes) != 1 || external.Volumes[0].CapacityBytes != size {
			t.Fatalf("page %d: %+v, %v", pages, external, err)
		}
		published = append(published, fmt.Sprint(external.Volumes[0].PublishedExternalNodeIDs))
		query.NextToken = external.NextToken
	}
	if slices.Sort(published); fmt.Sprint(published) != "[[] [node-1]]" {
		t.Errorf("the backend's volumes are published on %v", published)
	}
}

func TestNomadBlockingQuery(t *testing.T) {
	_, c := startNomad(t, config)
	_, before, err := c.CSIVolumes().List(nil)
	check(t, err)
	const wait = 200 * time.Millisecond
	_, idle, err := c.CSIVolumes().List(&nomad.QueryOptions{WaitIndex: before.LastIndex, WaitTime: wait})
	if err != nil || idle.LastIndex != before.LastIndex || idle.RequestTime < wait {
		t.Errorf("with no change: %+v, %v; want index %d after %v", idle, err, before.LastIndex, wait)
	}
	created := make(chan error)
	time.AfterFunc(wait, func() {
		_, _, err := c.CSIVolumes().Create(spec("db", "loop"), nil)
		created <- err
	})
	stubs, after, err := c.CSIVolumes().List(&nomad.QueryOptions{WaitIndex: before.LastIndex, WaitTime: time.Minute})
	check(t, errors.Join(err, <-created))
	if len(stubs) != 1 || after.LastIndex <= before.LastIndex {
		t.Errorf("after a change: %d volumes at index %d, from %d", len(stubs), after.LastIndex, before.LastIndex)
	}
}

func TestNomadSnapshots(t *testing.T) {
	a, c := startNomad(t, config)
	volumes := c.CSIVolumes()
	list := func() []*nomad.CSISnapshot {
		reply, _, err := volumes.ListSnapshotsOpts(&nomad.CSISnapshotListRequest{PluginID: "loop"})
		check(t, err)
		return reply.Snapshots
	}
	source := create(t, c, spec("db", "loop"))
	path := mount(t, a, "db", "web", false)
	write(t, path, "before")
	made, _, err := volumes.CreateSnapshot(&nomad.CSISnapshot{SourceVolumeID: "db", PluginID: "loop"}, nil)
	check(t, err)
	write(t, path, "after")
	snapshot := made.Snapshots[0]
	if all := list(); len(all) != 1 || all[0].ID != snapshot.ID || !all[0].IsReady || all[0].ExternalSourceVolumeID != source.ExternalID {
		t.Errorf("made %+v, but listed %+v", snapshot, all)
	}

	restored, clone := spec("restored", "loop"), spec("clone", "loop")
	restored.SnapshotID, clone.CloneID = snapshot.ID, source.ExternalID
	wantData(t, mount(t, a, create(t, c, restored).ID, "web", true), "before")
	wantData(t, mount(t, a, create(t, c, clone).ID, "web", true), "after")

	check(t, volumes.DeleteSnapshot(snapshot, nil))
	if left := list(); len(left) > 0 {
		t.Errorf("left %+v", left)
	}
}

func TestNomadPlugins(t *testing.T) {
	_, c := startNomad(t, "node: node-1\nplugins: {down: {type: csi, endpoint: /dev/null, retryFor: 1ms}}")
	stubs, _, err := c.CSIPlugins().List(nil)
	check(t, err)
	healthy := map[string]string{}
	for _, stub := range stubs {
		healthy[stub.ID] = fmt.Sprint(stub.NodesHealthy, "/", stub.NodesExpected)
	}
	if want := map[string]string{"loop": "1/1", "down": "0/1"}; !maps.Equal(healthy, want) {
		t.Errorf("got %v, want %v", healthy, want)
	}
	loop, _, err := c.CSIPlugins().Info("loop", nil)
	check(t, err)
	if loop.ControllersHealthy != 1 || !loop.Nodes["node-1"].Healthy || !loop.Controllers["node-1"].ControllerInfo.SupportsCreateDeleteSnapshot {
		t.Errorf("got %+v", loop)
	}
	down, _, err := c.CSIPlugins().Info("down", nil)
	check(t, err)
	if node := down.Nodes["node-1"]; node.Healthy || node.HealthDescription == "" {
		t.Errorf("got %+v", node)
	}
}
