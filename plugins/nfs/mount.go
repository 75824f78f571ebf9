package nfs

import (
	"context"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// MountDevice implements [volume.DeviceMounter]. It mounts the export for as long
// as it takes to bind the volume's directory.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	options := slices.Clone(req.Volume.MountOptions)
	if strings.ContainsAny(req.SELinuxLabel, "\"\\\x00") {
		return volume.GlobalMount{}, volume.NoEffect(volume.Errorf(volume.ErrInvalid, "%q is not an SELinux label", req.SELinuxLabel))
	} else if req.SELinuxLabel != "" { // mount(8) leaves it out on a kernel without SELinux
		options = append(options, `context="`+req.SELinuxLabel+`"`)
	}
	if err := p.probe(ctx, req.Path); err != nil {
		return volume.GlobalMount{}, err
	}
	release := func() {}
	defer func() { release() }()
	return p.BindDirectory(ctx, req, func() (*os.File, error) {
		mounted, err := p.mountExport(ctx, options...)
		if err != nil {
			return nil, err
		}
		ctx, cancel := p.patient(ctx)
		defer cancel()
		dir, err := await(ctx, func() (*os.File, error) {
			dir, err := mounted.OpenVolume(req.Volume.Handle, req.Volume)
			if err != nil {
				mounted.release()
			}
			return dir, p.classify(err)
		}, func(late *os.File) { late.Close(); mounted.release() })
		if err == nil {
			release = mounted.release
		}
		return dir, volume.NoEffect(err)
	})
}

// probe fails if something is mounted at path and its server does not answer. Any
// answer will do: the call that follows makes sense of it.
func (p *Plugin) probe(ctx context.Context, path string) error {
	ctx, cancel := p.patient(ctx)
	defer cancel()
	// The probes of one mount share one goroutine, however long it hangs.
	answer := p.probes.DoChan(path, func() (any, error) {
		// It waits on a copy of the mount, which does not keep the original busy.
		if tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC); err == nil {
			_ = unix.Fstatfs(tree, new(unix.Statfs_t))
			unix.Close(tree)
		}
		return true, nil
	})
	select {
	case <-answer:
		return nil
	case <-ctx.Done():
		return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "gave up waiting for the NFS server: %w", context.Cause(ctx)))
	}
}

// SetUp implements [volume.Mounter]. If the server does not answer, it fails rather
// than hand out a mount that would hang.
func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	if err := p.probe(ctx, req.Global.Path); err != nil {
		return volume.Mount{}, err
	}
	mount, err := p.Deviceless.SetUp(ctx, req)
	return mount, p.classify(err)
}

// Stats implements [volume.StatsReporter]. The usage is the whole export's.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	if err := p.probe(ctx, req.Global.Path); err != nil {
		return volume.Stats{Health: volume.HealthUnknown, Detail: err.Error()}, nil //nolint:nilerr // an unwell volume is a result
	}
	return p.Deviceless.Stats(ctx, req)
}
