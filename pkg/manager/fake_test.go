package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/volume"
)

// world is a backend and the kernels of its nodes. It notes every call that
// breaks the ladder's order or would lose data.
type world struct {
	mu         sync.Mutex
	disks      map[string]*fakeDisk // by handle, which is the token
	snapshots  map[string]bool
	violations []string
	sequence   uint64
	calls      []string
	// fault is asked before and after each call, and may block or fail it.
	fault func(ctx context.Context, call, name string, after bool) error
	// noTokenSearch makes the backend unable to delete by token, as CSI is.
	noTokenSearch bool
	// slow is the number of calls that a clone or a snapshot takes to be ready,
	// and polls counts them by token.
	slow  int
	polls map[string]int
	// parameters has those of each call of CreateSnapshot.
	parameters []map[string]string
	// layer is that of the volumes that the helpers make, and headers has each snapshot's.
	layer   volume.LayerSpec
	headers map[string]fakeHeader
	// blank has the snapshots of disks that had no filesystem.
	blank map[string]bool
}

type fakeDisk struct {
	tags volume.Tags
	size int64
	// content is "", "debris" or "fs". Used says that a workload has had it.
	content string
	used    bool
	header  fakeHeader
	nodes   map[string]*presence
}

// presence is what one node has of a disk.
type presence struct {
	attached, opened, mounted, frozen, busy bool
	device                                  uint64
	binds                                   map[string]bool
}

func newWorld() *world {
	return &world{disks: map[string]*fakeDisk{}, snapshots: map[string]bool{}, polls: map[string]int{}, headers: map[string]fakeHeader{}, blank: map[string]bool{}}
}

func (w *world) violate(format string, args ...any) error {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
	return errors.New("violation")
}

func (w *world) setFault(fault func(ctx context.Context, call, name string, after bool) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fault = fault
}

func (w *world) reboot(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, disk := range w.disks {
		if at := disk.nodes[node]; at != nil {
			*at = presence{attached: at.attached, binds: map[string]bool{}}
		}
	}
}

// with runs use on the disk that has the given name.
func (w *world) with(name string, use func(*fakeDisk)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, disk := range w.disks {
		if disk.tags.Name == name {
			use(disk)
		}
	}
}

// fake is one process's plugin for a world.
type fake struct {
	w    *world
	node string
	info volume.Info
	dead bool // guarded by w.mu; its process was killed
	name string
	// closed counts the calls of Close.
	closed atomic.Int32
}

func (f *fake) Close() error {
	f.closed.Add(1)
	return nil
}

func (f *fake) Name() string { return cmp.Or(f.name, "fake") }

func (f *fake) Init(host volume.Host) error {
	f.node = host.Node
	return nil
}

func (f *fake) Info(context.Context) (volume.Info, error) { return f.info, nil }

var errInjected = volume.Errorf(volume.ErrUnavailable, "injected fault")

// do runs one call's effect between the two chances for a fault. The disk is
// nil if the backend does not have it.
func (f *fake) do(ctx context.Context, call string, v volume.Volume, effect func(*fakeDisk, *presence) error) error {
	w := f.w
	w.mu.Lock()
	fault := w.fault
	w.mu.Unlock()
	if fault == nil {
		fault = func(context.Context, string, string, bool) error { return nil }
	}
	if err := fault(ctx, call, v.Name, false); err != nil {
		return err
	}
	w.mu.Lock()
	err := errInjected
	if !f.dead {
		w.calls = append(w.calls, call)
		disk, at := w.disks[v.Handle], &presence{binds: map[string]bool{}}
		if disk != nil {
			if disk.nodes[f.node] == nil {
				disk.nodes[f.node] = at
			}
			at = disk.nodes[f.node]
		}
		err = effect(disk, at)
	}
	w.mu.Unlock()
	if err != nil {
		return err
	}
	return fault(ctx, call, v.Name, true)
}

func (f *fake) Provision(ctx context.Context, r volume.ProvisionRequest) (made volume.Volume, err error) {
	made = volume.Volume{Name: r.Tags.Name, Handle: r.Tags.Token, Size: r.Size, Tags: r.Tags}
	err = f.do(ctx, "Provision", made, func(disk *fakeDisk, _ *presence) error {
		if disk == nil {
			disk = &fakeDisk{tags: r.Tags, size: r.Size, nodes: map[string]*presence{}}
			if r.Clone != nil && f.w.disks[r.Clone.Handle] != nil {
				disk.content, disk.used, disk.header = f.w.disks[r.Clone.Handle].content, true, f.w.disks[r.Clone.Handle].header
			} else if r.Clone != nil || r.Snapshot != nil && !f.w.blank[r.Snapshot.Handle] {
				disk.content, disk.used = "fs", true
			}
			if r.Snapshot != nil {
				disk.header = f.w.headers[r.Snapshot.Handle]
			}
			f.w.disks[made.Handle] = disk
		}
		if f.w.polls[made.Handle]++; r.Clone != nil && r.NoWait && f.w.polls[made.Handle] <= f.w.slow {
			return volume.ErrInProgress
		}
		return nil
	})
	if err != nil {
		return volume.Volume{}, err
	}
	return made, nil
}

func (f *fake) Delete(ctx context.Context, r volume.DeleteRequest) error {
	if r.Volume.Handle == "" && f.w.noTokenSearch {
		return volume.ErrUnsupported
	} else if r.Volume.Handle == "" {
		r.Volume.Handle = r.Volume.Tags.Token
	}
	return f.do(ctx, "Delete", r.Volume, func(disk *fakeDisk, _ *presence) error {
		if disk != nil && slices.ContainsFunc(slices.Collect(maps.Values(disk.nodes)), func(at *presence) bool { return at.attached }) {
			return f.w.violate("%s: deleted while attached", r.Volume.Name)
		}
		delete(f.w.disks, r.Volume.Handle)
		return nil
	})
}

func (f *fake) Validate(ctx context.Context, r volume.ValidateRequest) (found volume.Volume, err error) {
	err = f.do(ctx, "Validate", r.Volume, func(disk *fakeDisk, _ *presence) error {
		if disk == nil {
			return volume.Errorf(volume.ErrNotFound, "no such disk")
		}
		found = volume.Volume{Handle: r.Volume.Handle, Size: disk.size, Tags: disk.tags}
		return nil
	})
	return found, err
}

func (f *fake) Attach(ctx context.Context, r volume.AttachRequest) (volume.Attachment, error) {
	return volume.Attachment{ID: f.node}, f.do(ctx, "Attach", r.Volume, func(disk *fakeDisk, at *presence) error {
		if disk == nil {
			return f.w.violate("%s: attached after its deletion", r.Volume.Name)
		}
		for node, other := range disk.nodes {
			if node != f.node && other.attached && !r.Volume.Access.MultiNode() {
				return f.w.violate("%s: attached to %s and %s", r.Volume.Name, node, f.node)
			}
		}
		at.attached = true
		return nil
	})
}

func (f *fake) Detach(ctx context.Context, r volume.DetachRequest) error {
	return f.do(ctx, "Detach", r.Volume, func(_ *fakeDisk, at *presence) error {
		if at.device != 0 {
			return f.w.violate("%s: detached while connected", r.Volume.Name)
		}
		at.attached = false
		return nil
	})
}

func (f *fake) Fence(ctx context.Context, r volume.FenceRequest) error {
	return f.do(ctx, "Fence", r.Volume, func(disk *fakeDisk, _ *presence) error {
		if at := disk.nodes[r.Node]; at != nil {
			at.attached = false
		}
		return nil
	})
}

func (f *fake) Connect(ctx context.Context, r volume.ConnectRequest) (device volume.Device, err error) {
	err = f.do(ctx, "Connect", r.Volume, func(_ *fakeDisk, at *presence) error {
		if !at.attached {
			return volume.Errorf(volume.ErrFenced, "the attachment is gone")
		}
		if at.device == 0 {
			f.w.sequence++
			at.device = f.w.sequence
		}
		device = volume.Device{Path: "/dev/fake", Number: 1, Sequence: at.device, Tenure: f.node}
		return nil
	})
	return device, err
}

func (f *fake) Disconnect(ctx context.Context, r volume.DisconnectRequest) error {
	return f.do(ctx, "Disconnect", r.Volume, func(_ *fakeDisk, at *presence) error {
		if at.mounted || at.opened {
			return f.w.violate("%s: disconnected while mounted, or under its layer", r.Volume.Name)
		}
		at.device = 0
		return nil
	})
}

func (f *fake) Probe(ctx context.Context, r volume.ProbeRequest) (found volume.Contents, err error) {
	err = f.do(ctx, "Probe", r.Volume, func(disk *fakeDisk, _ *presence) error {
		if r.Device.Path != fakeAbove && disk.header.state != volume.HeaderAbsent {
			found.Foreign = "a header"
		} else if found.Blank = disk.content == ""; disk.content == "fs" {
			found.FS = "ext4"
		}
		return nil
	})
	return found, err
}

// Format takes two steps, so that a fault can leave debris.
func (f *fake) Format(ctx context.Context, r volume.FormatRequest) (err error) {
	for _, content := range []string{"debris", "fs"} {
		err = f.do(ctx, "Format", r.Volume, func(disk *fakeDisk, at *presence) error {
			if disk.used || at.device != r.Device.Sequence || belowLayer(r.Volume, r.Device, at) {
				return f.w.violate("%s: formatted over data, or not through its device", r.Volume.Name)
			}
			disk.content = content
			return nil
		})
		if err != nil {
			break
		}
	}
	return err
}

func (f *fake) Wipe(ctx context.Context, r volume.WipeRequest) error {
	return f.do(ctx, "Wipe", r.Volume, func(disk *fakeDisk, at *presence) error {
		if at.mounted || at.opened || at.device != r.Device.Sequence || r.Device.Path == fakeAbove {
			return f.w.violate("%s: wiped while mounted, or not through its device", r.Volume.Name)
		}
		disk.content, disk.used, disk.header = "", false, fakeHeader{}
		return nil
	})
}

func (f *fake) Repair(ctx context.Context, r volume.RepairRequest) (volume.RepairResult, error) {
	return volume.RepairResult{}, f.do(ctx, "Repair", r.Volume, func(disk *fakeDisk, at *presence) error {
		if at.mounted || at.device != r.Device.Sequence || belowLayer(r.Volume, r.Device, at) {
			return f.w.violate("%s: repaired while mounted, or not through its device", r.Volume.Name)
		} else if disk.content != "fs" {
			return volume.Errorf(volume.ErrNeedsRepair, "no filesystem")
		}
		return nil
	})
}

func (f *fake) MountDevice(ctx context.Context, r volume.MountDeviceRequest) (volume.GlobalMount, error) {
	return volume.GlobalMount{Path: r.Path, Number: r.Device.Sequence}, f.do(ctx, "MountDevice", r.Volume, func(disk *fakeDisk, at *presence) error {
		if at.device == 0 || at.device != r.Device.Sequence || belowLayer(r.Volume, r.Device, at) {
			return f.w.violate("%s: mounted from a stale device", r.Volume.Name)
		}
		if disk.content != "fs" && !r.Volume.Block {
			return volume.Errorf(volume.ErrNeedsRepair, "no filesystem")
		}
		at.mounted = true
		return nil
	})
}

func (f *fake) UnmountDevice(ctx context.Context, r volume.UnmountDeviceRequest) error {
	return f.do(ctx, "UnmountDevice", r.Volume, func(_ *fakeDisk, at *presence) error {
		if len(at.binds) > 0 || at.frozen {
			return f.w.violate("%s: unmounted while bound or frozen", r.Volume.Name)
		}
		if at.busy {
			return volume.Errorf(volume.ErrInUse, "the kernel holds it")
		}
		at.mounted = false
		return nil
	})
}

func (f *fake) SetUp(ctx context.Context, r volume.SetUpRequest) (volume.Mount, error) {
	return volume.Mount{Path: r.Path}, f.do(ctx, "SetUp", r.Volume, func(disk *fakeDisk, at *presence) error {
		if !at.mounted || r.Global.Number != at.device {
			return volume.Errorf(volume.ErrNotFound, "the global mount is gone")
		}
		at.binds[r.Path], disk.used = true, true
		return nil
	})
}

func (f *fake) TearDown(ctx context.Context, r volume.TearDownRequest) error {
	return f.do(ctx, "TearDown", r.Volume, func(_ *fakeDisk, at *presence) error {
		delete(at.binds, r.Path)
		return nil
	})
}

func (f *fake) Freeze(ctx context.Context, r volume.FreezeRequest) error {
	return f.do(ctx, "Freeze", r.Volume, func(_ *fakeDisk, at *presence) error { at.frozen = true; return nil })
}

func (f *fake) Thaw(ctx context.Context, r volume.FreezeRequest) error {
	return f.do(ctx, "Thaw", r.Volume, func(_ *fakeDisk, at *presence) error { at.frozen = false; return nil })
}

func (f *fake) CreateSnapshot(ctx context.Context, r volume.CreateSnapshotRequest) (cut volume.Snapshot, err error) {
	err = f.do(ctx, "CreateSnapshot", r.Volume, func(disk *fakeDisk, _ *presence) error {
		if disk != nil && !f.w.snapshots[r.Tags.Token] {
			f.w.headers[r.Tags.Token], f.w.blank[r.Tags.Token] = disk.header, disk.content == ""
		}
		f.w.snapshots[r.Tags.Token] = true
		f.w.polls[r.Tags.Token]++
		f.w.parameters = append(f.w.parameters, r.Parameters)
		cut = volume.Snapshot{Handle: r.Tags.Token, Ready: f.w.polls[r.Tags.Token] > f.w.slow}
		return nil
	})
	return cut, err
}

func (f *fake) DeleteSnapshot(ctx context.Context, r volume.DeleteSnapshotRequest) error {
	if r.Snapshot.Handle == "" && f.w.noTokenSearch {
		return volume.ErrUnsupported
	}
	return f.do(ctx, "DeleteSnapshot", r.Snapshot.Source, func(*fakeDisk, *presence) error {
		delete(f.w.snapshots, r.Snapshot.Tags.Token)
		return nil
	})
}

func (f *fake) Expand(ctx context.Context, r volume.ExpandRequest) (result volume.ExpandResult, err error) {
	err = f.do(ctx, "Expand", r.Volume, func(disk *fakeDisk, _ *presence) error {
		disk.size = max(disk.size, r.Size)
		result.Size = disk.size
		return nil
	})
	return result, err
}

func (f *fake) ExpandNode(ctx context.Context, r volume.ExpandNodeRequest) error {
	return f.do(ctx, "ExpandNode", r.Volume, func(_ *fakeDisk, at *presence) error {
		if !at.mounted {
			return f.w.violate("%s: grown while not mounted", r.Volume.Name)
		}
		return nil
	})
}
