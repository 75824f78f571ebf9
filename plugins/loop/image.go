package loop

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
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
	case hostfs.IsAbsent(err):
		return nil, volume.Errorf(volume.ErrNotFound, "the image %s does not exist", path)
	case errors.Is(err, unix.EROFS):
		return nil, volume.Errorf(volume.ErrInvalid, "%w: use the volume with a reader-only access mode", err)
	}
	return file, hostfs.Classify(err)
}

// openVolume opens a volume's image, and refuses another file in its place.
func openVolume(vol volume.Volume, flags int) (*os.File, error) {
	file, err := openImage(vol.Handle, flags)
	if err != nil {
		return nil, err
	}
	if err := checkIdentity(file, vol); err != nil {
		file.Close()
		return nil, hostfs.Classify(err)
	}
	return file, nil
}

func checkIdentity(file *os.File, vol volume.Volume) error {
	recorded, known := hostfs.ParseIdentity(vol.Identity)
	if !known {
		return nil
	}
	found, err := hostfs.Identify(file)
	if err != nil || recorded.CouldBe(found) || vol.Tags.Token != "" && readAttr(file, tokenAttr) == vol.Tags.Token {
		return err
	}
	return volume.Errorf(volume.ErrConflict, "another file has taken the place of the image %s: put the image back, or forget the volume and import that file", vol.Handle)
}

// describe returns the volume in the image at a canonical path.
func describe(path string) (volume.Volume, error) {
	file, err := openImage(path, os.O_RDONLY)
	if err != nil {
		return volume.Volume{}, err
	}
	defer file.Close()
	id, err := hostfs.Identify(file)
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

// checkGone looks for evidence that a missing image was removed, and is not just
// out of sight: its tags are left, or its directory is on the image's filesystem.
func checkGone(vol volume.Volume) error {
	now, err := hostfs.IdentifyPath(filepath.Dir(vol.Handle))
	then, known := hostfs.ParseIdentity(vol.Identity)
	if err == nil && (!known || then.Filesystem == now.Filesystem || readTags(vol.Handle).Token != "") {
		return nil
	}
	const cause = "there is no telling if the image %s is gone, since its directory is missing or on another filesystem than it was: mount its disk"
	if vol.Name == "" { // a snapshot
		return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, cause+", or make the directory if that is lost for good", vol.Handle))
	}
	return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, cause+", or %v if that is lost for good", vol.Handle, volume.Remedy{Action: volume.DoForget, Volume: vol.Name}))
}
