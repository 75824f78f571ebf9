package conformance

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

func scribble(id volume.Device, offset int64, data []byte) error {
	d, err := openDevice(id, os.O_RDWR)
	if err != nil {
		return err
	}
	defer d.Close()
	return d.write(offset, data)
}

func (p *planted) Probe(ctx context.Context, req volume.ProbeRequest) (volume.Contents, error) {
	found, err := p.Mounter.Probe(ctx, req)
	switch {
	case p.has("Probe writes") && found.FS != "":
		err = scribble(req.Device, 0, append([]byte(time.Now().String()), make([]byte, 512)...)[:512])
	case p.has("unreadable is blank") && err != nil:
		return volume.Contents{Blank: true}, nil
	case p.has("unknown is blank"):
		found.Blank = found.FS == ""
	}
	return found, err
}

func (p *planted) Format(ctx context.Context, req volume.FormatRequest) error {
	if p.has("Format trusts the name") {
		req.Device, _ = disk.Describe(req.Device.Path)
	}
	if found, _ := p.Probe(ctx, volume.ProbeRequest(req)); found.FS != "" && p.has("Format keeps a filesystem") {
		return nil
	}
	err := p.Mounter.Format(ctx, req)
	if err != nil && p.has("failed Format leaves data") {
		_ = scribble(req.Device, 0, sample("half a superblock"))
	} else if err == nil && p.has("Format leaves a process") {
		child := exec.Command("sleep", "60")
		device, _ := os.Open(req.Device.Path)
		defer device.Close()
		if child.Stdin = device; p.busy.Add(1) == 3 && child.Start() == nil {
			go func() { <-p.end; _ = child.Process.Kill(); _ = child.Wait() }()
		}
	}
	return err
}

func (p *planted) Extents(_ context.Context, req volume.ExtentsRequest) ([]volume.Extent, error) {
	if p.has("the last extent is lost") {
		return []volume.Extent{{Length: req.Volume.Size / 2}}, nil
	}
	return []volume.Extent{{Length: req.Volume.Size}}, nil
}

func (p *planted) Wipe(ctx context.Context, req volume.WipeRequest) error {
	if p.has("Wipe clears only the start") {
		return scribble(req.Device, 0, make([]byte, 1<<20))
	}
	return p.Mounter.Wipe(ctx, req)
}

func (p *planted) Repair(ctx context.Context, req volume.RepairRequest) (none volume.RepairResult, err error) {
	switch {
	case p.has("Repair formats"):
		return none, p.Mounter.Format(ctx, volume.FormatRequest(req))
	case p.has("Repair does nothing"):
		return none, nil
	}
	result, err := p.Mounter.Repair(ctx, req)
	if errors.Is(err, volume.ErrUnsupported) && p.has("Repair clears what it does not know") {
		_ = scribble(req.Device, 0, make([]byte, block))
	}
	return result, err
}

func (p *planted) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	switch p.bug {
	case "global mount is always writable":
		if req.ReadOnly { // the device is read-only, so it takes another filesystem
			mountStranger(req.Path)
			return disk.Inspect(req.Path)
		}
	case "mount options dropped":
		req.Volume.MountOptions = nil
	case "any mount will do":
		if mountsAt(req.Path) > 0 {
			return req.Previous, nil
		}
	case "MountDevice trusts the record":
		if req.Previous.Path != "" {
			return req.Previous, nil
		}
	case "one volume at a time":
		defer p.busy.Add(-1)
		if p.busy.Add(1) > 1 {
			return volume.GlobalMount{}, errors.New("the shared buffer is in use")
		}
		time.Sleep(200 * time.Millisecond)
	}
	global, err := p.Mounter.MountDevice(ctx, req)
	switch {
	case err == nil:
	case p.has("mount options in an error"):
		err = volume.Errorf(volume.ErrInvalid, "mount -o %v failed", []string(req.Volume.MountOptions))
	case p.has("damage has no class") && errors.Is(err, volume.ErrNeedsRepair):
		err = errors.New("exit status 32")
	case p.has("formats what does not mount") && errors.Is(err, volume.ErrUnsupported):
		_ = scribble(req.Device, 0, make([]byte, block))
		_ = p.Mounter.Format(ctx, volume.FormatRequest{Volume: req.Volume, Device: req.Device})
		return p.Mounter.MountDevice(ctx, req)
	}
	return global, err
}

func (p *planted) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	switch p.bug {
	case "lazy UnmountDevice":
		_ = unix.Unmount(req.Path, unix.MNT_DETACH)
		return os.RemoveAll(req.Path)
	case "UnmountDevice sees one namespace":
		if errors.Is(unix.Unmount(req.Path, 0), unix.EBUSY) {
			return volume.ErrInUse
		}
		return os.RemoveAll(req.Path)
	case "UnmountDevice takes any mount":
		_ = unix.Unmount(req.Path, 0)
	case "global path stays":
		defer os.Mkdir(req.Path, 0o700) //nolint:errcheck // the suite notices
	case "unmount loses writes":
		_ = os.Truncate(filepath.Join(req.Path, sampleName), 0)
	}
	return p.Mounter.UnmountDevice(ctx, req)
}

func (p *planted) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	bind := func(from string) (volume.Mount, error) {
		return volume.Mount{Path: req.Path}, unix.Mount(filepath.Join(req.Global.Path, from), req.Path, "", unix.MS_BIND, "")
	}
	switch p.bug {
	case "SetUp does nothing":
		return volume.Mount{Path: req.Path}, nil
	case "SetUp stacks mounts", "SetUp binds blindly":
		return bind("")
	case "SetUp hides files":
		if exists(req.Path, sampleName) && mountsAt(req.Path) == 0 {
			return bind("")
		}
	case "sub-path follows links":
		if req.SubPath == "link" {
			return bind(req.SubPath)
		}
	case "read-only ignored":
		req.ReadOnly = false
	case "flags ignored":
		req.NoExec = false
	case "sub-path ignored":
		req.SubPath = ""
	case "missing sub-path is made":
		req.SubPathExpected = false
	case "owner ignored":
		req.Owner = nil
	case "group ignored":
		req.FSGroup = nil
	case "refuses the manager's claims":
		if req.Workload != "volumetest" {
			return volume.Mount{}, volume.ErrInvalid
		}
	case "raw block is formatted":
		if req.Volume.Block {
			_ = scribble(req.Global.Device, 0, sample("a superblock"))
		}
	}
	mount, err := p.Mounter.SetUp(ctx, req)
	if p.has("a file is a plain conflict") && errors.Is(err, volume.ErrNeedsFile) {
		err = volume.ErrConflict
	}
	return mount, err
}

func (p *planted) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	switch _, err := disk.Inspect(req.Path); {
	case p.has("lazy TearDown"):
		_ = unix.Unmount(req.Path, unix.MNT_DETACH)
	case p.has("TearDown takes any mount"):
		_ = unix.Unmount(req.Path, 0)
	case p.has("TearDown skips a dead mount") && err != nil:
		return nil
	}
	return p.Mounter.TearDown(ctx, req)
}

func (p *planted) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	switch {
	case p.has("no growth while unmounted") && req.Global.Path != "":
		return volume.ErrInUse
	case p.has("ExpandNode does nothing", "no growth while unmounted"):
		return nil
	}
	device, err := p.find(req.Volume)
	if err != nil {
		return err
	}
	return cmp.Or(device.Refresh(), p.Mounter.ExpandNode(ctx, req))
}

func (p *planted) Freeze(ctx context.Context, req volume.FreezeRequest) error {
	switch {
	case p.has("Freeze only flushes"):
		return p.Mounter.Flush(ctx, req)
	case p.has("snapshot misses an unsynced write"), p.has("raw block is not flushed") && req.Volume.Block:
		return nil
	}
	return p.Mounter.Freeze(ctx, req)
}

func (p *planted) Thaw(ctx context.Context, req volume.FreezeRequest) error {
	switch {
	case p.has("Thaw does nothing"):
		return nil
	case p.has("Thaw fails when repeated") && !thaw(req.Global.Path, req.Global):
		return unix.EINVAL
	}
	return p.Mounter.Thaw(ctx, req)
}

func (p *planted) Flush(ctx context.Context, req volume.FreezeRequest) error {
	if p.has("Flush does nothing") {
		return nil
	}
	return p.Mounter.Flush(ctx, req)
}

func (p *planted) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	stats, err := p.Mounter.Stats(ctx, req)
	switch {
	case p.has("always healthy"):
		stats.Health = volume.Healthy
	case p.has("stats are the host's"):
		stats.Bytes.Total = filesystemSize(p.dir)
	case p.has("unwell is an error") && stats.Health != volume.Healthy:
		err = errors.New(stats.Detail)
	}
	return stats, err
}

func (p *planted) Holders(ctx context.Context, req volume.HoldersRequest) (volume.HoldersResult, error) {
	if p.has("no holders") {
		return volume.HoldersResult{}, nil
	}
	return p.Mounter.Holders(ctx, req)
}
