package volumetest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// cleanUp deletes what the suite made. It keeps the scratch directory if
// anything is left, as the record of it is there.
func (s *suite) cleanUp(t *testing.T) {
	var err error
	if s.manager != nil {
		err = errors.Join(s.deleteAll(t), s.manager.Close())
	} else if s.shared != "" {
		err = errors.New("the manager is not open")
	}
	if mounts := mountsUnder(t, s.dir); len(mounts) > 0 {
		err = errors.Join(err, fmt.Errorf("still mounted: %v", mounts))
	}
	if err != nil {
		t.Errorf("kept %s, and the backend may still hold volumes named %s*: %v", s.dir, s.prefix, err)
		return
	}
	check(t, "removing the scratch directory", os.RemoveAll(s.dir))
}

func (s *suite) deleteAll(t *testing.T) error {
	_, err := s.manager.Drain(s.ctx(t), manager.DrainRequest{})
	errs := []error{err}
	if s.disowned != nil {
		errs = append(errs, s.own(t))
	}
	volumes, err := s.manager.List(s.ctx(t), manager.ListRequest{})
	errs = append(errs, err)
	snapshots, err := s.manager.ListSnapshots(s.ctx(t), manager.ListSnapshotsRequest{})
	errs = append(errs, err)

	// A backend may tie a copy to its snapshot, and a snapshot to its source.
	deleteVolumes := func(copies bool) {
		for _, v := range slices.Backward(volumes.Volumes) {
			if v.Owned && (v.Name != s.shared) == copies {
				_, err := s.manager.Delete(s.ctx(t), manager.DeleteRequest{Volume: v.Name})
				errs = append(errs, err)
			}
		}
	}
	deleteVolumes(true)
	for _, snapshot := range snapshots.Snapshots {
		_, err := s.manager.DeleteSnapshot(s.ctx(t), manager.DeleteSnapshotRequest{Name: snapshot.Name})
		errs = append(errs, err)
	}
	deleteVolumes(false)
	return errors.Join(errs...)
}

// own gives the shared volume the record that it had before it was forgotten.
func (s *suite) own(t *testing.T) error {
	if _, err := s.manager.Forget(s.ctx(t), manager.ForgetRequest{Volume: s.shared}); err != nil {
		return err
	}
	req := *s.disowned
	req.Own, req.NoValidate = s.can(volume.CanProvision), true
	if _, err := s.manager.Import(s.ctx(t), req); err != nil {
		return err
	}
	s.disowned = nil
	return nil
}
