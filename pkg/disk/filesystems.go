package disk

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/mountopt"
	"github.com/berth-volumes/berth/pkg/volume"
)

const defaultFS = "ext4"

// filesystem is what differs between the filesystem types.
type filesystem struct {
	// driver is the kernel's name. Types with one driver can stand for each other.
	driver string
	// tools is the package that has its programs.
	tools   string
	minSize int64
	// mkfsArgs skip the discard pass, which takes minutes on a thin network disk.
	mkfsArgs []string
}

func lookupFS(name string) (filesystem, error) {
	switch name {
	case "ext2", "ext3", "ext4":
		return filesystem{"ext4", "e2fsprogs", 2 << 20, []string{"-q", "-F", "-m", "0", "-E", "nodiscard"}}, nil
	case "xfs":
		return filesystem{"xfs", "xfsprogs", 300 << 20, []string{"-q", "-f", "-K"}}, nil
	case "btrfs":
		return filesystem{"btrfs", "btrfs-progs", 109 << 20, []string{"-q", "-f", "-K"}}, nil
	}
	return filesystem{}, volume.Errorf(volume.ErrInvalid, "unknown filesystem %q: use ext4, xfs or btrfs", name)
}

// Prepare implements [volume.Preparer]. It makes ext4 the filesystem of a new
// volume that names none, and refuses now what would fail at the first mount.
func (Mounter) Prepare(_ context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	spec := req.Spec
	if spec.Block {
		if spec.FS != "" || len(spec.MountOptions) > 0 || len(spec.MkfsOptions) > 0 {
			return volume.Spec{}, volume.Errorf(volume.ErrInvalid, "a raw block volume has no filesystem: leave out the filesystem type and the mount and mkfs options")
		}
		return spec, nil
	}
	if spec.Access.MultiNode() && !spec.Access.ReadOnly() {
		return volume.Spec{}, volume.Errorf(volume.ErrUnsupported,
			"access mode %s would corrupt a disk filesystem: use %s, %s or a raw block volume", spec.Access, volume.SingleNodeWriter, volume.MultiNodeReaderOnly)
	}
	options, err := mountopt.Parse(spec.MountOptions)
	if err != nil {
		return volume.Spec{}, err
	}
	spec.FS = strings.ToLower(strings.TrimSpace(spec.FS))
	// An import may hold any filesystem, even one that allows a format.
	if spec.FS == "" && req.Blank && req.Size > 0 {
		spec.FS = defaultFS
	}
	name := cmp.Or(spec.FS, defaultFS)
	kind, err := lookupFS(name)
	if err == nil && req.Blank {
		err = checkFormat(name, kind, spec.MkfsOptions, req.Size)
	}
	if err == nil && spec.FS != "" {
		err = checkParams(kind, options.Params)
	}
	if err != nil {
		return volume.Spec{}, err
	}
	return spec, nil
}

func checkFormat(name string, kind filesystem, options []string, size int64) error {
	if size > 0 && size < kind.minSize {
		return volume.Errorf(volume.ErrInvalid, "%d bytes are too few for %s: give a size of at least %dMi", size, name, kind.minSize>>20)
	}
	if _, err := mkfsOptions(options); err != nil {
		return err
	}
	_, err := findTool("mkfs."+name, kind.tools)
	return err
}

// checkParams lets the kernel parse the options, as far as it will without a
// device. Without privileges they wait for the mount.
func checkParams(kind filesystem, params []mountopt.Param) error {
	fd, err := newContext(kind.driver, params)
	switch {
	case err == nil:
		return unix.Close(fd)
	case errors.Is(err, volume.ErrInvalid), errors.Is(err, unix.ENODEV):
		return err
	}
	return nil
}
