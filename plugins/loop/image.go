package loop

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// tokenAttr carries a volume's token along when its image is moved to another
// disk or restored from a backup, which changes its inode.
const tokenAttr = "user.berth.token"

// openImage opens a regular file, and gets ErrNotFound if there is none.
func openImage(path string, flags int) (*os.File, error) {
	info, err := os.Stat(path) // opening a pipe would block
	if err == nil && !info.Mode().IsRegular() {
		return nil, volume.Errorf(volume.ErrInvalid, "%s is not a regular file: give the path of a disk image", path)
	}
	var file *os.File
	if err == nil {
		file, err = os.OpenFile(path, flags, 0)
	}
	switch {
	case isAbsent(err):
		return nil, volume.Errorf(volume.ErrNotFound, "the image %s does not exist", path)
	case errors.Is(err, unix.EROFS):
		return nil, volume.Errorf(volume.ErrInvalid, "%w: use the volume with a reader-only access mode", err)
	}
	return file, classify(err)
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// openVolume opens a volume's image, and refuses another file in its place.
func openVolume(vol volume.Volume, flags int) (*os.File, error) {
	file, err := openImage(vol.Handle, flags)
	if err != nil {
		return nil, err
	}
	if err := checkIdentity(file, vol); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func checkIdentity(file *os.File, vol volume.Volume) error {
	recorded, known := parseIdentity(vol.Identity)
	if !known {
		return nil
	}
	found, err := identify(file)
	if err != nil || recorded.couldBe(found) || vol.Tags.Token != "" && readAttr(file, tokenAttr) == vol.Tags.Token {
		return err
	}
	return volume.Errorf(volume.ErrConflict, "another file has taken the place of the image %s: put the image back, or forget the volume and import that file", vol.Handle)
}

// identity tells a file from all others, those that had its inode before too.
// What the filesystem does not keep is zero.
type identity struct {
	filesystem, inode, generation, birth uint64
}

const identityFormat = "file:%x:%x:%x:%x"

func (i identity) String() string {
	return fmt.Sprintf(identityFormat, i.filesystem, i.inode, i.generation, i.birth)
}

func parseIdentity(text string) (i identity, ok bool) {
	_, err := fmt.Sscanf(text, identityFormat, &i.filesystem, &i.inode, &i.generation, &i.birth)
	return i, err == nil
}

// couldBe compares only what outlasts a reboot. A filesystem's id may not, nor
// an inode number where there are no generations.
func (i identity) couldBe(other identity) bool {
	if i.generation != 0 && other.generation != 0 && (i.generation != other.generation || i.inode != other.inode) {
		return false
	}
	return i.birth == other.birth || i.birth == 0 || other.birth == 0
}

func identify(file *os.File) (identity, error) {
	const getGeneration = unix.FS_IOC_GETFLAGS&^0xff00 | 'v'<<8 // FS_IOC_GETVERSION
	fd := int(file.Fd())
	var stat unix.Statx_t
	var usage unix.Statfs_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &stat)
	if err == nil {
		err = unix.Fstatfs(fd, &usage)
	}
	if err != nil {
		return identity{}, &fs.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	id := identity{filesystem: uint64(uint32(usage.Fsid.Val[0]))<<32 | uint64(uint32(usage.Fsid.Val[1])), inode: stat.Ino}
	if id.filesystem == 0 {
		id.filesystem = unix.Mkdev(stat.Dev_major, stat.Dev_minor)
	}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.birth = uint64(stat.Btime.Sec)*1e9 + uint64(stat.Btime.Nsec)
	}
	if generation, err := unix.IoctlGetInt(fd, getGeneration); err == nil {
		id.generation = uint64(generation)
	}
	return id, nil
}

// describe returns the volume in the image at a canonical path.
func describe(path string) (volume.Volume, error) {
	file, err := openImage(path, os.O_RDONLY)
	if err != nil {
		return volume.Volume{}, err
	}
	defer file.Close()
	id, err := identify(file)
	if err != nil {
		return volume.Volume{}, err
	}
	size, err := deviceSize(file)
	return volume.Volume{Handle: path, Identity: id.String(), Size: size, Tags: readTags(path)}, err
}

// deviceSize is the part of a file that a loop device shows: whole sectors.
func deviceSize(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size() &^ 511, nil
}

// readAttr returns an extended attribute, or "" if it cannot be had.
func readAttr(file *os.File, name string) string {
	var value [256]byte
	n, _ := unix.Fgetxattr(int(file.Fd()), name, value[:])
	return string(value[:max(n, 0)])
}
