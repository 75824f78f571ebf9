package disk

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// mountDetails is what the kernel knows of a mount, beyond what stat tells.
type mountDetails struct {
	fs string
	// root is the directory of the filesystem that the mount shows.
	root string
	// super is the superblock's number. For btrfs it is not any file's st_dev.
	super uint64
	// slave says that mounts made here do not reach the mount that it copies.
	shared, slave bool
	// readOnly is the mount's own flag. The filesystem has another.
	readOnly bool
}

// detailsOf describes the mount that fd lies on. Before Linux 6.8 that takes a
// read of the mount table.
func detailsOf(fd int) (mountDetails, error) {
	var x unix.Statx_t
	const flags = unix.AT_EMPTY_PATH | unix.AT_STATX_DONT_SYNC
	if err := unix.Statx(fd, "", flags, unix.STATX_MNT_ID_UNIQUE, &x); err == nil && x.Mask&unix.STATX_MNT_ID_UNIQUE != 0 {
		if details, err := statmount(x.Mnt_id); err == nil && !isNFS(details.fs) {
			return details, nil
		}
	}
	if err := unix.Statx(fd, "", flags, unix.STATX_MNT_ID, &x); err != nil {
		return mountDetails{}, err
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		found := uint64(m.ID) == x.Mnt_id
		return !found, found
	})
	if err != nil {
		return mountDetails{}, err
	}
	if len(mounts) == 0 {
		return mountDetails{}, errors.New("its mount is not in the mount table")
	}
	m := mounts[0]
	fs, _, _ := strings.Cut(m.FSType, ".")
	return mountDetails{
		fs: fs, root: rootOf(m), super: superOf(m), readOnly: strings.HasPrefix(m.Options, "ro"),
		shared: strings.Contains(m.Optional, "shared:"), slave: strings.Contains(m.Optional, "master:"),
	}, nil
}

func statmount(id uint64) (mountDetails, error) {
	const (
		wantSuper, wantMount, wantRoot, wantType = 0x1, 0x2, 0x8, 0x20
		// Offsets in struct statmount.
		atMajor, atMinor, atType, atAttributes, atPropagation, atRoot, atStrings = 16, 20, 36, 64, 72, 104, 512
	)
	request := struct {
		size, _  uint32
		id, want uint64
	}{size: 24, id: id, want: wantSuper | wantMount | wantRoot | wantType}
	reply := make([]byte, atStrings+2*unix.PathMax)
	_, _, errno := unix.Syscall6(unix.SYS_STATMOUNT, uintptr(unsafe.Pointer(&request)), uintptr(unsafe.Pointer(&reply[0])), uintptr(len(reply)), 0, 0, 0)
	if errno != 0 {
		return mountDetails{}, errno
	}
	field := func(offset int) uint32 { return binary.NativeEndian.Uint32(reply[offset:]) }
	return mountDetails{
		fs:     unix.ByteSliceToString(reply[atStrings+field(atType):]),
		root:   unix.ByteSliceToString(reply[atStrings+field(atRoot):]),
		super:  unix.Mkdev(field(atMajor), field(atMinor)),
		shared: binary.NativeEndian.Uint64(reply[atPropagation:])&unix.MS_SHARED != 0,
		slave:  binary.NativeEndian.Uint64(reply[atPropagation:])&unix.MS_SLAVE != 0,

		readOnly: binary.NativeEndian.Uint64(reply[atAttributes:])&unix.MOUNT_ATTR_RDONLY != 0,
	}, nil
}

func detailsAt(path string) (mountDetails, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return mountDetails{}, err
	}
	defer unix.Close(fd)
	return detailsOf(fd)
}

// isHosts reports whether the mount at path may be of the filesystem that path's
// parent or the host's root is on.
func isHosts(details mountDetails, path string) bool {
	if parent, err := detailsAt(filepath.Dir(path)); err != nil || parent.super == details.super {
		return true
	}
	root, err := detailsAt("/")
	return err == nil && root.super == details.super
}

// mountsAt lists the mounts stacked at path, lowest first. It reads the whole
// table, so it is for mounts that stat cannot identify.
func mountsAt(path string) ([]*mountinfo.Info, error) {
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	path = filepath.Join(dir, filepath.Base(path))
	return mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
}

// isMountOf reports whether an entry of a mount table shows the volume, or a part of it.
func isMountOf(m *mountinfo.Info, global volume.GlobalMount) bool {
	if global.Root != "" {
		return superOf(m) == global.Super && isWithin(rootOf(m), global.Root)
	}
	if m.FSType == "btrfs" && global.Device.Number != 0 {
		stat, err := peek(m.Source, 0)
		return err == nil && stat.rdev == global.Device.Number
	}
	return superOf(m) == global.Number || superOf(m) == global.Device.Number
}

// withPresentRoot reads Root and Super from the global mount, if that is still
// there. The directory may have been renamed since they were recorded.
func withPresentRoot(global volume.GlobalMount) volume.GlobalMount {
	if stat, err := peek(global.Path, 0); err == nil && stat.mountRoot && stat.number == global.Number {
		if details, err := detailsAt(global.Path); err == nil {
			global.Root, global.Super = details.root, details.super
		}
	}
	return global
}

// rootOf returns the directory of its filesystem that a mount shows. NFS gives
// "/" for every one, and has the directory in the mount's source.
func rootOf(m *mountinfo.Info) string {
	if isNFS(m.FSType) {
		return m.Source
	}
	return m.Root
}

func isNFS(fs string) bool { return fs == "nfs" || fs == "nfs4" }

func isWithin(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

func superOf(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }
