package conformance

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// source is a use whose volume is held still and copied.
type source struct{ *use }

func (u source) freezeRequest() volume.FreezeRequest {
	return volume.FreezeRequest{Volume: u.vol.Volume, Global: u.global}
}

func (u source) freeze() error {
	return tell(u.node, "Freeze", volume.Freezer.Freeze, u.freezeRequest())
}
func (u source) thaw() error  { return tell(u.node, "Thaw", volume.Freezer.Thaw, u.freezeRequest()) }
func (u source) flush() error { return tell(u.node, "Flush", volume.Flusher.Flush, u.freezeRequest()) }

// still runs work with the volume held still, as the manager does for a copy.
func (u source) still(work func() error) error {
	if u.s.NoFreeze && has[volume.Flusher](u.node) {
		flushes.must("Flush", u.flush())
		return work()
	}
	defer func() { thaws.must("Thaw", u.thaw()) }()
	if freezes.must("Freeze", u.freeze()); u.s.NoFreeze {
		thaws.must("Thaw", u.thaw())
	}
	return work()
}

// moveOn writes a new sample all the way to the backend.
func (u source) moveOn(seed string) {
	u.write(seed)
	setsUp.must("syncing the claim", onDir(u.path(), unix.Syncfs))
}

func testFreeze(s *suite) {
	if !has[volume.Freezer](s.first) {
		panic(absent("the plugin cannot freeze"))
	}
	u := source{s.mounted()}
	thawRepeats.must("Thaw of a volume that is not frozen", u.thaw())
	file, err := os.Open(filepath.Join(u.path(), sampleName))
	setsUp.must("opening a file", err)
	defer file.Close()
	if u.write("to flush"); has[volume.Flusher](u.node) {
		flushes.must("Flush", u.flush())
		flushes.require(!u.ownsDevice() || !isDirty(file), "a write is still only in memory after Flush")
	}

	defer thaw(u.path(), u.global) // or the writer below would hang for good
	freezes.must("Freeze", u.freeze())
	u.restart()
	idempotent.must("a repeated Freeze", u.freeze())
	path, seed, written := u.path(), u.vol.seed, make(chan error, 1)
	go func() { written <- writeSample(path, seed) }()
	_, early := within(100*time.Millisecond, written)
	freezes.require(!early || !u.ownsDevice(), "a write went through after Freeze")
	thaws.must("Thaw", u.thaw())
	thaws.require(!thaw(u.path(), u.global), "the filesystem is still frozen after Thaw")
	if !early {
		err, done := within(s.grace, written)
		thaws.require(done && err == nil, "a write did not go through after Thaw (error: %v)", err)
	}
}

// snapshot is one that the backend may have.
type snapshot struct {
	volume.Snapshot
	of   *use
	made bool
}

// newSnapshot returns a snapshot that is yet to be taken, and that goes with the case.
func (u source) newSnapshot() *snapshot {
	c := &snapshot{Snapshot: volume.Snapshot{Tags: u.s.tags("snapshot"), Source: u.vol.Volume}, of: u.use}
	u.s.later(func() {
		if !c.made {
			return
		}
		err := c.remove(c.Snapshot)
		if c.Handle == "" && errors.Is(err, volume.ErrUnsupported) {
			if err = nil; c.take() == nil {
				err = c.remove(c.Snapshot)
			}
		}
		if err != nil {
			u.s.leave("the snapshot "+c.Tags.Name+" "+c.Handle, err)
		}
		deletesSnapshot.must("DeleteSnapshot", err)
	})
	return c
}

// take makes one call of CreateSnapshot, and keeps the result.
func (c *snapshot) take() error {
	u := c.of
	c.made = true
	got, err := ask(u.node, "CreateSnapshot", volume.Snapshotter.CreateSnapshot, volume.CreateSnapshotRequest{
		Tags: c.Tags, Volume: c.Source, Device: u.device, Parameters: u.s.SnapshotParameters,
	})
	if err != nil {
		return err
	}
	got.Tags, got.Source = c.Tags, c.Source
	if got.Handle == "" || c.Handle != "" && got.Handle != c.Handle {
		_ = c.remove(got) // the case fails as it is
		sameSnapshot.require(false, "CreateSnapshot gave the handle %q, and then %q", c.Handle, got.Handle)
	}
	c.Snapshot = got
	return nil
}

// await repeats CreateSnapshot, at least once, until the snapshot is ready.
func (c *snapshot) await() {
	sameSnapshot.must("a repeated CreateSnapshot", retry.On(context.Background(), c.of.s.Timeout, volume.ErrInProgress, func() error {
		if err := c.take(); err != nil || c.Ready {
			return err
		}
		return volume.ErrInProgress
	}))
}

func (c *snapshot) remove(known volume.Snapshot) error {
	return tell(c.of.node, "DeleteSnapshot", volume.Snapshotter.DeleteSnapshot, volume.DeleteSnapshotRequest{Snapshot: known})
}

// copyOf returns the draft of a volume that starts with the source's present sample.
func (s *suite) copyOf(from *subject, role string) *subject {
	v := s.draft(role)
	v.Spec, v.blank, v.seed, v.request.Size = from.Spec, false, from.seed, max(from.Size, s.Size)
	v.request.Spec = v.Spec
	s.later(func() { s.discard(v) })
	return v
}

func testSnapshot(s *suite) {
	u := source{s.mounted()}
	u.moveOn("before the snapshot")
	u.write("at the snapshot")
	then, c := *u.vol, u.newSnapshot()
	snapshots.must("CreateSnapshot", u.still(c.take))
	u.moveOn("after the snapshot")
	u.restart()
	c.await()

	restore := func(role string, extra int64) (*subject, error) {
		v := s.copyOf(&then, role)
		v.request.Snapshot, v.request.Size = &c.Snapshot, max(v.request.Size, c.Size)+extra
		return v, s.provision(v)
	}
	// A write to the first copy must reach neither the source nor the second.
	for i, r := range []rule{snapshots, copies} {
		v, err := restore("restored", int64(i)*s.Size)
		copies.must("Provision from a snapshot", err)
		restored := source{u.node.use(v)}
		r.explains("in a volume restored from a snapshot", func() { restored.holds(r) })
		if restored.ownsDevice() {
			connects.onDevice(restored.device, os.O_RDONLY, func(d device) {
				provisions.require(d.size >= v.Size, "a restored volume is said to have %d bytes, and its device has %d", v.Size, d.size)
			})
		}
		restored.moveOn("only in a copy")
		restored.to(created)
		s.discard(v)
	}

	how := "by its token"
	err := c.remove(volume.Snapshot{Tags: c.Tags, Source: c.Source})
	if errors.Is(err, volume.ErrUnsupported) {
		how, err = "by its handle", c.remove(c.Snapshot)
	}
	deletesSnapshot.must("DeleteSnapshot "+how, err)
	v, err := restore("too-late", 0)
	deletesSnapshot.refuses("Provision from a snapshot that was deleted "+how, err)
	if v.Handle == "" && madeNothing(err) && errors.Is(s.deleteVolume(v.unfinished()), volume.ErrUnsupported) {
		s.unlisted(refusalIsClean, v, "after Provision was refused")
	}
	deletesSnapshot.must("a repeated DeleteSnapshot", c.remove(c.Snapshot))

	c = u.newSnapshot()
	snapshots.must("CreateSnapshot", u.still(c.take))
	c.await()
	deletesSnapshot.must("DeleteSnapshot", c.remove(c.Snapshot))
	_, err = restore("too-late2", 0)
	deletesSnapshot.refuses("Provision from a deleted snapshot", err)
	u.survives(copies, "after its snapshots were restored, written to and deleted")
}

func testClone(s *suite) {
	u := source{s.mounted()}
	u.moveOn("before the clone")
	u.write("at the clone")
	original, v := u.vol.Volume, s.copyOf(u.vol, "clone")
	v.request.Clone, v.request.CloneDevice, v.request.NoWait = &original, u.device, true
	var warned bool
	err := u.still(func() error {
		defer func() { warned = u.warned.Load() }()
		return s.provision(v)
	})
	blame := copies
	if errors.Is(err, volume.ErrInProgress) {
		if blame = noWait; warned {
			s.note("the plugin warns that a clone may not be of one instant")
		} else {
			u.moveOn("during the clone")
		}
		err = retry.On(context.Background(), s.Timeout, volume.ErrInProgress, func() error { return s.provision(v) })
	}
	copies.must("Provision of a clone", err)
	u.moveOn("after the clone")
	u.restart()
	sameToken.must("a repeated Provision of a clone", s.provision(v))

	clone := source{u.node.use(v)}
	blame.explains("in a clone", func() { clone.holds(blame) })
	clone.moveOn("only in the clone")
	clone.to(created)
	s.discard(v)
	u.survives(copies, "after its clone was written to and deleted")
}
