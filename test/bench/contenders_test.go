// Package bench times Berth beside the algorithm of Kubernetes' in-tree plugins
// and beside the bare system calls. Run it with make bench.
package bench

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"

	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
	"github.com/berth-volumes/berth/util/loopdev"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const imageSize = 256 << 20

// rival is a way to do what Berth does, with no record of it.
type rival interface {
	// connect mounts the image at the global path, and disconnect undoes that.
	connect()
	disconnect()
	// cycle binds the global path into a workload's directory, and releases it.
	cycle()
}

// site is a formatted image and the paths to mount it at.
type site struct {
	b                       *testing.B
	image, global, workload string
}

func newSite(b *testing.B) site {
	dir := testenv.Dir(b)
	s := site{b, filepath.Join(dir, "image"), filepath.Join(dir, "global"), filepath.Join(dir, "workload")}
	s.check(os.WriteFile(s.image, nil, 0o600))
	s.check(os.Truncate(s.image, imageSize))
	s.run("mkfs.ext4", "-q", s.image)
	return s
}

func (s site) check(err error) {
	s.b.Helper()
	loopnode.Check(s.b, err)
}

func (s site) run(program string, args ...string) string {
	out, err := exec.Command(program, args...).Output()
	s.check(err)
	return strings.TrimSpace(string(out))
}

// inTree is the in-tree algorithm, on the quickest mounter that mount-utils has.
type inTree struct {
	site
	mounter mount.Interface
	device  string
}

func newInTree(b *testing.B) *inTree {
	return &inTree{site: newSite(b), mounter: mount.NewWithoutSystemd("")}
}

// prepare makes a mount point, after checking that it is not one yet.
func (r *inTree) prepare(path string) {
	if _, err := r.mounter.IsLikelyNotMountPoint(path); !errors.Is(err, os.ErrNotExist) {
		r.b.Fatalf("%s exists: %v", path, err)
	}
	r.check(os.Mkdir(path, 0o750))
}

func (r *inTree) connect() {
	r.device = r.run("losetup", "--find", "--show", r.image)
	r.prepare(r.global)
	r.check(mount.NewSafeFormatAndMount(r.mounter, utilexec.New()).FormatAndMount(r.device, r.global, "ext4", nil))
}

func (r *inTree) disconnect() {
	r.check(r.mounter.Unmount(r.global))
	r.check(os.Remove(r.global))
	r.run("losetup", "--detach", r.device)
}

func (r *inTree) cycle() {
	r.prepare(r.workload)
	r.check(r.mounter.Mount(r.global, r.workload, "", []string{"bind"}))
	_, err := r.mounter.GetMountRefs(r.workload)
	r.check(err)
	r.check(r.mounter.Unmount(r.workload))
	r.check(os.Remove(r.workload))
}

// bare makes only the system calls that nobody can do without.
type bare struct {
	site
	device loopdev.Device
}

func (r *bare) connect() {
	file, err := os.OpenFile(r.image, os.O_RDWR, 0)
	r.check(err)
	defer file.Close()
	r.device, err = loopdev.Attach(r.b.Context(), file, loopdev.Config{})
	r.check(err)
	r.check(unix.Mkdir(r.global, 0o750))
	r.check(unix.Mount(r.device.Path, r.global, "ext4", 0, ""))
}

func (r *bare) disconnect() {
	r.check(unix.Unmount(r.global, 0))
	r.check(unix.Rmdir(r.global))
	r.check(r.device.Detach(r.b.Context()))
}

func (r *bare) cycle() {
	r.check(unix.Mkdir(r.workload, 0o750))
	r.check(unix.Mount(r.global, r.workload, "", unix.MS_BIND, ""))
	r.check(unix.Unmount(r.workload, 0))
	r.check(unix.Rmdir(r.workload))
}
