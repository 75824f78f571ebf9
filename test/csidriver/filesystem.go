package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

var mountFlags = map[string]uintptr{"ro": unix.MS_RDONLY, "noatime": unix.MS_NOATIME, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC, "nosuid": unix.MS_NOSUID}

// contents returns the type of the image's filesystem, if it has one, and
// whether that is smaller than the image.
func (k disk) contents() (kind string, small bool, err error) {
	image, err := os.Open(k.image)
	if err != nil {
		return "", false, err
	}
	defer image.Close()
	info, err := image.Stat()
	if err != nil {
		return "", false, err
	}
	head := make([]byte, 2048)
	if _, err := image.ReadAt(head, 0); err != nil {
		return "", false, err
	}
	var size int64
	switch ext, be, le := head[1024:], binary.BigEndian, binary.LittleEndian; {
	case string(head[:4]) == "XFSB":
		kind, size = "xfs", int64(be.Uint32(head[4:]))*int64(be.Uint64(head[8:]))
	case le.Uint16(ext[56:]) == unix.EXT4_SUPER_MAGIC:
		kind, size = "ext4", int64(le.Uint32(ext[4:]))*(1024<<le.Uint32(ext[24:]))
	}
	return kind, size+sizeUnit <= info.Size(), nil
}

// mount formats a blank image, and grows a filesystem to fill its image.
func (k disk) mount(path string, c *pb.VolumeCapability_MountVolume, defaultFS string, readOnly bool) error {
	kind, small, err := k.contents()
	switch {
	case err != nil:
	case kind == "":
		kind = cmp.Or(c.GetFsType(), defaultFS, "ext4")
		err = run("mkfs."+kind, "-q", k.image)
		kind = strings.Replace(kind, "ext2", "ext4", 1) // not every kernel has the name ext2
	case kind == "ext4" && small && !readOnly:
		_ = run("e2fsck", "-fp", k.image) // resize2fs says so if this was not enough
		err = cmp.Or(run("resize2fs", k.image), k.refresh())
	}
	if err != nil {
		return err
	}
	device, err := k.connect(false)
	if err != nil {
		return err
	}
	var flags uintptr
	var data []string
	for _, flag := range c.GetMountFlags() {
		if flags |= mountFlags[flag]; mountFlags[flag] == 0 {
			data = append(data, flag)
		}
	}
	if readOnly {
		flags |= unix.MS_RDONLY
	}
	if kind == "xfs" {
		data = append(data, "nouuid") // a clone has its source's
	}
	if err := unix.Mount(device, path, kind, flags, strings.Join(data, ",")); err != nil {
		return fmt.Errorf("mounting with %q: %w", c.GetMountFlags(), err)
	}
	if kind == "xfs" && !readOnly {
		return k.growMounted(path)
	}
	return nil
}

func (k disk) growMounted(path string) error {
	kind, small, err := k.contents()
	switch {
	case err != nil || !small:
		return err
	case kind == "xfs":
		return run("xfs_growfs", path)
	}
	device, err := k.connect(false)
	if err != nil {
		return err
	}
	return run("resize2fs", device)
}

// copyData copies an image or a directory.
func copyData(from, to string) error { return run("cp", "-aT", "--sparse=always", "--", from, to) }

// freeze freezes the filesystem at path and thaws it, as lvcreate does for a snapshot.
func freeze(path string) error {
	if err := run("fsfreeze", "--freeze", path); err != nil {
		return err
	}
	return run("fsfreeze", "--unfreeze", path)
}

func run(program string, args ...string) error {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}

func bind(from, to string, readOnly bool) error {
	err := unix.Mount(from, to, "", unix.MS_BIND, "")
	if err == nil && readOnly {
		err = unix.MountSetattr(unix.AT_FDCWD, to, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	return os.NewSyscallError("bind", err)
}

func isMount(path string) bool {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, 0, &st)
	return errors.Is(err, unix.EIO) || err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// unmount succeeds if nothing is mounted. It waits a little for a busy mount, as
// a child of the caller holds the caller's descriptors until it execs.
func unmount(path string) error {
	err := unix.Unmount(path, 0)
	for tries := 0; errors.Is(err, unix.EBUSY) && tries < 50; tries++ {
		time.Sleep(20 * time.Millisecond)
		err = unix.Unmount(path, 0)
	}
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return os.NewSyscallError("umount", err)
}
