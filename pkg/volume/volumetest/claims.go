package volumetest

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// ladder is the main job: two workloads share a volume, which goes with the
// last of them, and comes back with its data, also after a clean reboot.
func (s *suite) ladder(t *testing.T) {
	first := s.mounted(t)
	second := s.setUp(t, s.shared, "second", volume.MountSpec{})
	if first == second {
		t.Fatalf("two workloads got the one path %s", first)
	}
	if v := s.wantState(t, s.shared, manager.StateInUse); len(v.Claims) != 2 {
		t.Fatalf("the volume has the claims %v, want two", v.Claims)
	}
	if _, err := s.manager.Delete(s.ctx(t), manager.DeleteRequest{Volume: s.shared}); err == nil {
		t.Fatal("Delete of a volume in use succeeded")
	}
	s.recover(t)
	wantMounts(t, second, 1)

	s.tearDown(t, s.shared, resident)
	wantAbsent(t, first)
	wantSample(t, second, s.prefix)
	s.tearDown(t, s.shared, "second")
	s.released(t)
	wantMounts(t, s.root(), 0)

	s.mounted(t)
	_, err := s.manager.Drain(s.ctx(t), manager.DrainRequest{KeepClaims: true, Wait: true})
	check(t, "Drain", err)
	wantMounts(t, s.root(), 0)
	s.bootID = s.prefix + "next-boot"
	s.restart(t)
	s.recover(t)
	wantSample(t, first, s.prefix)
}

func (s *suite) recover(t *testing.T) {
	t.Helper()
	result, err := s.manager.Recover(s.ctx(t), manager.RecoverRequest{})
	check(t, "Recover", err)
	if len(result.Failed)+len(result.Releasing)+len(result.Lost)+len(result.Leftovers) > 0 {
		t.Fatalf("Recover did not converge: %+v", result)
	}
}

func (s *suite) readOnly(t *testing.T) {
	writer := s.mounted(t)
	reader := s.setUp(t, s.shared, "reader", volume.MountSpec{ReadOnly: true})
	wantSample(t, reader, s.prefix)
	wantReadOnly(t, reader)
	writeSample(t, writer, s.prefix)
	s.tearDown(t, s.shared, "reader")
}

func (s *suite) subPath(t *testing.T) {
	whole := s.mounted(t)
	part := s.setUp(t, s.shared, "part", volume.MountSpec{SubPath: "a/b"})
	wantAbsent(t, filepath.Join(part, sampleName))
	writeSample(t, part, "part")
	s.tearDown(t, s.shared, "part")
	wantSample(t, filepath.Join(whole, "a/b"), "part")

	outside := filepath.Join(s.dir, "outside")
	check(t, "mkdir", os.Mkdir(outside, 0o700))
	writeSample(t, outside, "outside")
	err := os.Symlink(outside, filepath.Join(whole, "link"))
	if err != nil && !s.connects() {
		t.Logf("left out a symbolic link, which the backend's filesystem refuses: %v", err)
		return
	}
	check(t, "symlink", err)
	mount, err := s.manager.SetUp(s.ctx(t), manager.SetUpRequest{Volume: s.shared, Workload: "part", MountSpec: volume.MountSpec{SubPath: "link"}})
	if err == nil { // the link may be resolved inside the volume
		wantAbsent(t, filepath.Join(mount.Path, sampleName))
		s.tearDown(t, s.shared, "part")
	}
}

func (s *suite) owner(t *testing.T) {
	if whole := s.mounted(t); !s.connects() && !keepsOwners(t, whole) {
		t.Log("left out owners, which the backend's filesystem does not keep")
		return
	}
	path := s.setUp(t, s.shared, "owner", volume.MountSpec{SubPath: "owned", Owner: &volume.Owner{UID: 70, GID: 71}, Mode: new(uint32(0o750))})
	wantOwner(t, path, 70, 71, 0o750)
	s.tearDown(t, s.shared, "owner")
}

func (s *suite) stats(t *testing.T) {
	s.mounted(t)
	v, err := s.manager.Get(s.ctx(t), manager.GetRequest{Volume: s.shared, Stats: true, CheckBackend: true})
	check(t, "Get", err)
	if v.State != manager.StateInUse || v.Stats == nil || v.Stats.Health != volume.Healthy {
		t.Fatalf("the volume is %s with the stats %+v, want it in use and healthy", v.State, v.Stats)
	}
	if bytes := v.Stats.Bytes; bytes.Total <= 0 || bytes.Used < 0 || bytes.Used > bytes.Total || bytes.Available > bytes.Total {
		t.Fatalf("the usage %+v does not add up", bytes)
	}
}

// busy checks that nothing is taken away from under a user.
func (s *suite) busy(t *testing.T) {
	path := s.mounted(t)
	release := manager.TearDownRequest{Volume: s.shared, Workload: resident}
	file, err := os.Open(filepath.Join(path, sampleName))
	check(t, "opening a file", err)
	defer file.Close()
	_, err = s.manager.TearDown(s.ctx(t), release)
	wantError(t, "TearDown with a file open", err, volume.ErrInUse)
	wantSample(t, path, s.prefix)
	check(t, "closing the file", file.Close())

	if s.connects() {
		foreign := filepath.Join(s.dir, "foreign")
		check(t, "mkdir", os.Mkdir(foreign, 0o700))
		check(t, "bind mount", unix.Mount(path, foreign, "", unix.MS_BIND, ""))
		defer func() { _ = unix.Unmount(foreign, 0) }() // cleanUp reports what remains
		_, err = s.manager.TearDown(s.ctx(t), release)
		check(t, "TearDown with another mount left", err)
		s.restart(t)
		s.wantState(t, s.shared, manager.StateReleasing)
		wantSample(t, foreign, s.prefix)
		check(t, "unmount", unix.Unmount(foreign, 0))
	}
	s.released(t)
	wantMounts(t, s.root(), 0)
}
