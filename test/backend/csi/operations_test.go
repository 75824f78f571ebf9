//go:build backends

package csi

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// action is one request of a user's. The fault tests interrupt each of them on
// a rig that has the volume "db" and its snapshot "base".
type action func(context.Context, *manager.Manager) error

func provision(req manager.ProvisionRequest) action {
	return func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Provision(ctx, req)
		return err
	}
}

var actions = map[string]action{
	"create":  provision(manager.ProvisionRequest{Name: "new", Size: size}),
	"clone":   provision(manager.ProvisionRequest{Name: "new", Clone: "db"}),
	"restore": provision(manager.ProvisionRequest{Name: "new", FromSnapshot: "base"}),
	"delete": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Delete(ctx, manager.DeleteRequest{Volume: "new"})
		return err
	},
	"mount": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web"})
		return err
	},
	"unmount": func(ctx context.Context, m *manager.Manager) error { return release(ctx, m, "db", "web") },
	"snapshot": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "new"})
		return err
	},
	"delete snapshot": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: "new"})
		return err
	},
	// A raw block volume grows while it is in use, with no filesystem to object.
	"create raw": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Provision(ctx, manager.ProvisionRequest{Name: "new", Size: size, Options: manager.Options{Spec: volume.Spec{Block: true}}})
		return err
	},
	"mount raw": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.SetUp(ctx, manager.SetUpRequest{Volume: "new", Workload: "vm"})
		return err
	},
	"unmount raw": func(ctx context.Context, m *manager.Manager) error { return release(ctx, m, "new", "vm") },
	"expand": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Expand(ctx, manager.ExpandRequest{Volume: "new", Size: 2 * size})
		return err
	},
}

// operation is an action to interrupt, and what must hold once it is done.
type operation struct {
	name string
	// methods are the driver's calls that it makes.
	methods []string
	// before and after lead from the rig's resting state to the action, and back.
	before, after []string
	// opposite, if set, takes the action back, and brings the rig to where it was before.
	opposite string
	done     func(*rig)
	// variant marks a near twin of another operation, which gets one follow-up.
	variant bool
}

var (
	up   = []string{"ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"}
	down = []string{"NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"}
)

var operations = []operation{
	{name: "create", methods: []string{"CreateVolume"}, after: []string{"delete"}, opposite: "delete", done: holds(2, 1)},
	{name: "clone", variant: true, methods: []string{"CreateVolume"}, after: []string{"delete"}, opposite: "delete", done: (*rig).wantCopy},
	{name: "restore", variant: true, methods: []string{"CreateVolume"}, after: []string{"delete"}, opposite: "delete", done: (*rig).wantCopy},
	{name: "delete", methods: []string{"DeleteVolume"}, before: []string{"create"}, done: holds(1, 1)},
	{name: "mount", methods: up, after: []string{"unmount"}, opposite: "unmount", done: (*rig).wantMounted},
	{name: "unmount", methods: down, before: []string{"mount"}, opposite: "mount", done: (*rig).wantReleased},
	{name: "mount raw", variant: true, methods: up, before: []string{"create raw"}, after: []string{"unmount raw", "delete"}, opposite: "unmount raw", done: rawSize(size)},
	{name: "unmount raw", variant: true, methods: down, before: []string{"create raw", "mount raw"}, after: []string{"delete"}, opposite: "mount raw", done: (*rig).wantReleased},
	{name: "snapshot", methods: []string{"CreateSnapshot"}, after: []string{"delete snapshot"}, opposite: "delete snapshot", done: holds(1, 2)},
	{name: "delete snapshot", methods: []string{"DeleteSnapshot"}, before: []string{"snapshot"}, done: holds(1, 1)},
	{
		name: "expand", methods: []string{"ControllerExpandVolume", "NodeExpandVolume"},
		before: []string{"create raw", "mount raw"}, after: []string{"unmount raw", "delete"}, done: rawSize(2 * size),
	},
}

// followUps are the ways in which a user goes on after an interruption.
func (o operation) followUps() []string {
	switch {
	case o.variant:
		return []string{"opposite"}
	case o.opposite == "":
		return []string{"retry", "recover"}
	}
	return []string{"retry", "recover", "opposite"}
}

// furnish brings a new rig to its resting state.
func (r *rig) furnish() {
	r.t.Helper()
	r.create("db", volume.Spec{})
	write(r.t, r.mount("db", "web"), "precious")
	r.unmount("db", "web")
	_, err := r.CreateSnapshot(r.t.Context(), manager.CreateSnapshotRequest{Volume: "db", Name: "base"})
	must(r.t, err)
}

func (r *rig) do(names ...string) {
	r.t.Helper()
	for _, name := range names {
		if err := actions[name](r.t.Context(), r.Manager); err != nil {
			r.t.Fatalf("%s: %v", name, err)
		}
	}
}

// converge goes on after o was interrupted, and checks every state on the way back to rest.
func (r *rig) converge(o operation, followUp string) {
	r.t.Helper()
	switch followUp {
	case "recover":
		r.recover()
		r.wantAgreement()
	case "opposite":
		r.do(o.opposite)
		r.wantAgreement()
	}
	r.do(o.name)
	o.done(r)
	r.do(o.after...)
	r.wantReleased()
	holds(1, 1)(r)
	if broken := r.backend.TakeViolations(); len(broken) > 0 {
		r.t.Fatalf("the specification was broken: %q", broken)
	}
}

// wantAgreement checks that the driver has what the records say, and no more.
func (r *rig) wantAgreement() {
	r.t.Helper()
	volumes, err := r.List(r.t.Context(), manager.ListRequest{})
	must(r.t, err)
	snapshots, err := r.ListSnapshots(r.t.Context(), manager.ListSnapshotsRequest{})
	must(r.t, err)
	holds(len(volumes.Volumes), len(snapshots.Snapshots))(r)
	var inUse int
	for _, v := range volumes.Volumes {
		switch {
		case v.State == manager.StateInUse:
			inUse++
			want(r.t, "the mounts of the claim", len(testenv.Mounts(r.t, v.Claims[0].Path)), 1)
			if v.Name == "db" {
				r.wantMounted()
			}
		case v.State != manager.StateCreated:
			r.t.Fatalf("%s is left %s", v.Name, v.State)
		}
	}
	want(r.t, "the volumes in use at the driver", len(r.backend.Uses()), inUse)
}

func holds(volumes, snapshots int) func(*rig) {
	return func(r *rig) {
		r.t.Helper()
		// Each has a record and a file.
		if left := r.backend.Leftovers(); len(left) != 2*(volumes+snapshots) {
			r.t.Fatalf("the driver has %q, want %d volumes and %d snapshots", left, volumes, snapshots)
		}
	}
}

func (r *rig) wantMounted() {
	r.t.Helper()
	wantData(r.t, r.get("db").Claims[0].Path, "precious")
}

func (r *rig) wantCopy() {
	r.t.Helper()
	holds(2, 1)(r)
	wantData(r.t, r.mount("new", "reader"), "precious")
	r.unmount("new", "reader")
}

func rawSize(bytes int64) func(*rig) {
	return func(r *rig) {
		r.t.Helper()
		device, err := os.Open(r.get("new").Claims[0].Path)
		must(r.t, err)
		end, err := device.Seek(0, io.SeekEnd)
		must(r.t, errors.Join(err, device.Close()))
		want(r.t, "the size of the device", end, bytes)
	}
}

// dismantle checks the data one last time, and leaves nothing at the driver.
func (r *rig) dismantle() {
	r.t.Helper()
	wantData(r.t, r.mount("db", "web"), "precious")
	r.unmount("db", "web")
	_, err := r.DeleteSnapshot(r.t.Context(), manager.DeleteSnapshotRequest{Name: "base"})
	must(r.t, err)
	r.destroy("db")
}
