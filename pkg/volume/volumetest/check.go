package volumetest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

const sampleName = "sample"

func check(t *testing.T, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

func wantError(t *testing.T, what string, err, class error) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("%s: got the error %v, want one of class %q", what, err, class)
	}
}

// unconfirmed reports whether a backend has a volume, but does not confirm a use
// of it. Some confirm less than they serve.
func unconfirmed(err error) bool {
	return slices.Contains(volume.Remedies(err), volume.DoNoValidate.Here())
}

// sample is a whole number of blocks that differs for each seed.
func sample(seed string) []byte {
	const size = 64 << 10
	return bytes.Repeat([]byte(seed), size/len(seed)+1)[:size]
}

// writeSample does not sync: that is the job of an unmount or a freeze.
func writeSample(t *testing.T, dir, seed string) {
	t.Helper()
	check(t, "writing to the volume", os.WriteFile(filepath.Join(dir, sampleName), sample(seed), 0o600))
}

func wantSample(t *testing.T, dir, seed string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, sampleName))
	check(t, "reading from the volume", err)
	if !bytes.Equal(got, sample(seed)) {
		t.Fatalf("%s holds %d bytes that begin %.40q, want %q repeated", dir, len(got), got, seed)
	}
}

func wantReadOnly(t *testing.T, dir string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, "forbidden"), nil, 0o600); !errors.Is(err, unix.EROFS) {
		t.Fatalf("a write to a read-only mount got the error %v, want EROFS", err)
	}
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("%s should be gone (error: %v)", path, err)
	}
}

func wantOwner(t *testing.T, path string, uid, gid, mode uint32) {
	t.Helper()
	var stat unix.Stat_t
	check(t, "stat", unix.Stat(path, &stat))
	if stat.Uid != uid || stat.Gid != gid || stat.Mode&0o7777 != mode {
		t.Fatalf("%s has owner %d:%d and mode %#o, want %d:%d and %#o", path, stat.Uid, stat.Gid, stat.Mode&0o7777, uid, gid, mode)
	}
}

// keepsOwners reports whether a file in dir can be given away. A bucket has no
// owners, and a share may squash root.
func keepsOwners(t *testing.T, dir string) bool {
	t.Helper()
	path := filepath.Join(dir, "given")
	check(t, "writing to the volume", os.WriteFile(path, nil, 0o600))
	var stat unix.Stat_t
	return os.Chown(path, 70, 71) == nil && unix.Stat(path, &stat) == nil && stat.Uid == 70
}

// mountsUnder lists the mount points at or under path.
func mountsUnder(t *testing.T, path string) []string {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	check(t, "reading the mount table", err)
	var paths []string
	for _, mount := range mounts {
		paths = append(paths, mount.Mountpoint)
	}
	return paths
}

func wantMounts(t *testing.T, path string, count int) {
	t.Helper()
	if got := mountsUnder(t, path); len(got) != count {
		t.Fatalf("%s has the mounts %v, want %d", path, got, count)
	}
}

// filesystemSize returns the bytes that the filesystem at path can hold.
func filesystemSize(t *testing.T, path string) int64 {
	t.Helper()
	var stat unix.Statfs_t
	check(t, "statfs", unix.Statfs(path, &stat))
	return int64(stat.Blocks) * int64(stat.Bsize) //nolint:unconvert // Bsize is narrower on some platforms
}

// growsOnline reports whether the kernel lets this process grow the mounted
// filesystem at path. For ext4 that takes a capability that containers often lack.
func growsOnline(t *testing.T, path string) bool {
	t.Helper()
	var stat unix.Statfs_t
	check(t, "statfs", unix.Statfs(path, &stat))
	return stat.Type != unix.EXT4_SUPER_MAGIC || privileged(unix.CAP_SYS_RESOURCE)
}

// deviceExists reports whether the kernel still has the very same disk.
func deviceExists(device volume.Device) bool {
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/diskseq", unix.Major(device.Number), unix.Minor(device.Number)))
	return err == nil && strings.TrimSpace(string(text)) == fmt.Sprint(device.Sequence)
}
