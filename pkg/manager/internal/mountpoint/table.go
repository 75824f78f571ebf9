package mountpoint

import (
	"errors"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Table is the kernel's list of mounts. Reading it touches no filesystem, so it
// also answers for a path that lies on a dead one.
type Table []*mountinfo.Info

// ReadTable reads the table, which takes time in proportion to the mounts.
func ReadTable() (Table, error) { return mountinfo.GetMounts(nil) }

// At returns the mount at a path, or nil.
func (t Table) At(path string) *mountinfo.Info {
	if i := slices.IndexFunc(t, func(mount *mountinfo.Info) bool { return mount.Mountpoint == path }); i >= 0 {
		return t[i]
	}
	return nil
}

// Binds returns the other mounts that show the one at a path, or a part of it.
func (t Table) Binds(path string) Table {
	source := t.At(path)
	return slices.DeleteFunc(slices.Clone(t), func(mount *mountinfo.Info) bool {
		return source == nil || mount == source || mount.Major != source.Major || mount.Minor != source.Minor || !Within(mount.Root, source.Root)
	})
}

// OutOfReach reports whether path cannot be looked up, as under a dead mount,
// and is known not to be a mount point.
func OutOfReach(path string) bool {
	if _, err := stat(path); err == nil || errors.Is(err, unix.ENOENT) {
		return false
	}
	table, err := ReadTable()
	return err == nil && table.At(path) == nil
}
