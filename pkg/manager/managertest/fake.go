package managertest

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
)

// fake is the plugin of [NewFake], and also its backend and its kernel, so it outlives
// the managers. This file has the backend, and fake_node.go the kernel.
type fake struct {
	mu  sync.Mutex
	dir string
	// disks are by handle, which is the path of a disk's directory or file.
	disks map[string]*fakeDisk
	// links has the disk behind each path that stands for a mount.
	links    map[string]*fakeDisk
	sequence uint64
}

type fakeDisk struct {
	volume.Volume
	formatted bool
	// device is 0 unless the disk is connected.
	device          uint64
	mounted, broken bool
}

func newFake() *fake { return &fake{disks: map[string]*fakeDisk{}, links: map[string]*fakeDisk{}} }

func (f *fake) plugin() volume.Plugin { return f }

func (*fake) Name() string { return "loop" }

func (f *fake) Init(host volume.Host) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dir = filepath.Join(host.Dir, "images")
	return os.MkdirAll(f.dir, 0o700)
}

func (*fake) Info(ctx context.Context) (volume.Info, error) {
	info, err := loop.New(loop.Config{}).Info(ctx)
	info.Driver = "fake"
	return info, err
}

func (*fake) Prepare(_ context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	spec := req.Spec
	switch {
	case spec.Block && spec.FS != "":
		return spec, volume.Errorf(volume.ErrInvalid, "a raw block volume has no filesystem")
	case spec.Block:
		return spec, nil
	case spec.Access.MultiNode() && !spec.Access.ReadOnly():
		return spec, volume.Errorf(volume.ErrUnsupported, "access mode %s would corrupt a disk filesystem", spec.Access)
	case req.Blank && req.Size > 0:
		spec.FS = cmp.Or(spec.FS, "ext4")
	}
	return spec, nil
}

// with runs use on a volume's disk, under the lock.
func (f *fake) with(v volume.Volume, use func(*fakeDisk) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if disk := f.disks[v.Handle]; disk != nil {
		return use(disk)
	}
	return volume.Errorf(volume.ErrNotFound, "there is no image %q", v.Handle)
}

func (f *fake) Provision(_ context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	made := volume.Volume{Name: req.Tags.Name, Spec: req.Spec, Handle: filepath.Join(f.dir, req.Tags.Token), Size: req.Size, Tags: req.Tags}
	if f.disks[made.Handle] != nil {
		return made, nil
	}
	var source string
	if req.Snapshot != nil {
		source = req.Snapshot.Handle
	} else if req.Clone != nil {
		source = req.Clone.Handle
	}
	if err := makeContents(made, source); err != nil {
		return volume.Volume{}, err
	}
	f.disks[made.Handle] = &fakeDisk{Volume: made, formatted: source != ""}
	return made, nil
}

// makeContents makes a volume's directory or file anew, empty or as a copy of source.
func makeContents(v volume.Volume, source string) error {
	if err := os.RemoveAll(v.Handle); err != nil {
		return err
	}
	switch {
	case v.Block:
		file, err := os.Create(v.Handle)
		if err == nil && source != "" {
			var from *os.File
			if from, err = os.Open(source); err == nil {
				defer from.Close()
				_, err = file.ReadFrom(from)
			}
		}
		return cmp.Or(err, file.Truncate(v.Size), file.Close())
	case source != "":
		return os.CopyFS(v.Handle, os.DirFS(source))
	}
	return os.Mkdir(v.Handle, 0o755)
}

func (f *fake) Delete(_ context.Context, req volume.DeleteRequest) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	handle := cmp.Or(req.Volume.Handle, filepath.Join(f.dir, req.Volume.Tags.Token))
	if disk := f.disks[handle]; disk == nil {
		return nil
	} else if disk.device != 0 {
		return volume.Errorf(volume.ErrInUse, "it is connected")
	}
	delete(f.disks, handle)
	return os.RemoveAll(handle)
}

func (f *fake) Validate(_ context.Context, req volume.ValidateRequest) (found volume.Volume, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error { found = disk.Volume; return nil })
	return found, err
}

func (f *fake) List(context.Context, volume.ListRequest) (list volume.ListResult, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, handle := range slices.Sorted(maps.Keys(f.disks)) {
		list.Volumes = append(list.Volumes, f.disks[handle].Volume)
	}
	return list, nil
}

func (*fake) Capacity(context.Context, volume.CapacityRequest) (volume.Capacity, error) {
	return volume.Capacity{Unlimited: true}, nil
}

func (f *fake) Expand(_ context.Context, req volume.ExpandRequest) (result volume.ExpandResult, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error {
		disk.Size = max(disk.Size, req.Size)
		if result.Size = disk.Size; disk.Block {
			return os.Truncate(disk.Handle, disk.Size)
		}
		return nil
	})
	return result, err
}

func (f *fake) CreateSnapshot(_ context.Context, req volume.CreateSnapshotRequest) (cut volume.Snapshot, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error {
		kept := disk.Volume
		kept.Handle = filepath.Join(f.dir, req.Tags.Token)
		cut = volume.Snapshot{Handle: kept.Handle, Size: kept.Size, Ready: true}
		if _, err := os.Stat(kept.Handle); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return makeContents(kept, disk.Handle)
	})
	return cut, err
}

func (f *fake) DeleteSnapshot(_ context.Context, req volume.DeleteSnapshotRequest) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if req.Snapshot.Tags.Token == "" {
		return nil
	}
	return os.RemoveAll(filepath.Join(f.dir, req.Snapshot.Tags.Token))
}
