package volumetest

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// snapshot takes one of a mounted volume, and restores it beside its source.
func (s *suite) snapshot(t *testing.T) {
	source := s.mounted(t)
	req := manager.CreateSnapshotRequest{Volume: s.shared, Name: s.prefix + "snapshot", Parameters: s.SnapshotParameters, NoFreeze: s.NoFreeze}
	writeSample(t, source, "at the snapshot")
	first, err := s.manager.CreateSnapshot(s.ctx(t), req)
	check(t, "CreateSnapshot", err)
	writeSample(t, source, s.prefix)
	s.restart(t)
	again, err := s.manager.CreateSnapshot(s.ctx(t), req)
	check(t, "repeated CreateSnapshot", err)
	if first.State != manager.StateCreated || again.Handle != first.Handle {
		t.Fatalf("CreateSnapshot gave %+v, and its repeat %+v", first, again)
	}

	restored := s.provision(t, manager.ProvisionRequest{Name: s.prefix + "restored", FromSnapshot: req.Name, Options: s.Options})
	s.wantCopy(t, restored.Name, "at the snapshot")
	_, err = s.manager.DeleteSnapshot(s.ctx(t), manager.DeleteSnapshotRequest{Name: req.Name})
	check(t, "DeleteSnapshot", err)
	s.mounted(t)
}

func (s *suite) clone(t *testing.T) {
	source := s.mounted(t)
	writeSample(t, source, "at the clone")
	clone := s.provision(t, manager.ProvisionRequest{Name: s.prefix + "clone", Clone: s.shared, Options: s.Options})
	writeSample(t, source, s.prefix)
	s.wantCopy(t, clone.Name, "at the clone")
	s.mounted(t)
}

// wantCopy checks a copy's contents, overwrites them, and deletes it.
func (s *suite) wantCopy(t *testing.T, name, seed string) {
	t.Helper()
	path := s.setUp(t, name, "copy", volume.MountSpec{})
	wantSample(t, path, seed)
	writeSample(t, path, "only in the copy")
	s.tearDown(t, name, "copy")
	s.destroy(t, name)
}

func (s *suite) repair(t *testing.T) {
	_, err := s.manager.Repair(s.ctx(t), manager.RepairRequest{Volume: s.released(t).Name})
	check(t, "Repair of a sound filesystem", err)
	s.wantState(t, s.shared, manager.StateCreated)
	s.mounted(t)
}

func (s *suite) wipe(t *testing.T) {
	_, err := s.manager.Wipe(s.ctx(t), manager.WipeRequest{Volume: s.released(t).Name})
	check(t, "Wipe", err)
	s.restart(t)
	path := s.setUp(t, s.shared, resident, volume.MountSpec{})
	wantAbsent(t, filepath.Join(path, sampleName))
	writeSample(t, path, s.prefix)
}

// expand grows the volume while it is mounted, if it can, and while it is not.
func (s *suite) expand(t *testing.T) {
	if s.can(volume.CanExpandOnline) {
		s.grow(t, true)
	} else {
		t.Logf("left out growth while mounted: the plugin lacks %s", volume.CanExpandOnline)
	}
	s.grow(t, false)
}

func (s *suite) grow(t *testing.T, online bool) {
	t.Helper()
	path := s.mounted(t)
	before, mayRefuse := filesystemSize(t, path), online && !growsOnline(t, path)
	size := s.wantState(t, s.shared, manager.StateInUse).Size
	req := manager.ExpandRequest{Volume: s.shared, Size: max(size, s.Size) + s.Size}
	if !online {
		s.released(t)
	}
	_, err := s.manager.Expand(s.ctx(t), req)
	if mayRefuse && errors.Is(err, volume.ErrInUse) {
		t.Log("without CAP_SYS_RESOURCE ext4 cannot grow while mounted, so the growth ends after a release")
		s.released(t)
	} else {
		check(t, "Expand", err)
	}
	s.restart(t)
	v, err := s.manager.Expand(s.ctx(t), req)
	check(t, "repeated Expand", err)
	if v.Size < req.Size || v.PendingSize != 0 {
		t.Fatalf("the volume has %d bytes and is to grow to %d, want %d and no more to do", v.Size, v.PendingSize, req.Size)
	}
	// A filesystem larger than the volume is shared with others, and need not grow.
	if after := filesystemSize(t, s.mounted(t)); before <= size && after < before+s.Size/2 {
		t.Fatalf("the volume grew by %d bytes, but its filesystem went from %d to %d", v.Size-size, before, after)
	}
}
