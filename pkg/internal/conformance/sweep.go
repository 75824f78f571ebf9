package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// cutContext ends once the plugin has looked at it a number of times. That cuts
// a call short between its own steps, however fast the backend is.
type cutContext struct {
	context.Context
	cancel func()
	looks  atomic.Int64
}

func (c *cutContext) look() {
	if c.looks.Add(-1) < 0 {
		c.cancel()
	}
}

func (c *cutContext) Done() <-chan struct{} { c.look(); return c.Context.Done() }
func (c *cutContext) Err() error            { c.look(); return c.Context.Err() }

// cuts are the numbers of looks after which a call is cut short.
var cuts = []int64{0, 1, 2, 4, 8}

func cutShort(ctx context.Context, looks int64, call func(context.Context) error) error {
	cut := &cutContext{}
	cut.Context, cut.cancel = context.WithCancel(ctx)
	defer cut.cancel()
	if cut.looks.Store(looks); looks == 0 {
		cut.cancel()
	}
	return call(cut)
}

// insist repeats a call while the backend may still be busy with one that was cut short.
func (s *suite) insist(ctx context.Context, call func(context.Context) error) error {
	return retry.On(ctx, s.grace, volume.ErrUnavailable, func() error { return call(ctx) })
}

// testSweep cuts each step short, at one point after another, and then loses its
// result. It undoes the step each time, and last repeats it until it succeeds.
func testSweep(s *suite) {
	s.dropShared() // it may be the configured volume, which is needed here
	n := s.first
	defer func() { n.around = nil }()
	// interrupt runs step and undo for each cut, until a step gets through.
	interrupt := func(name string, step func() error, undo func(err error, when string)) {
		for i := 0; ; i++ {
			if n.around = s.insist; i < len(cuts) {
				n.around = func(ctx context.Context, call func(context.Context) error) error { return cutShort(ctx, cuts[i], call) }
			}
			err := step()
			n.around = s.insist
			if err == nil {
				n.restart()
				undo(nil, "after a "+name+" whose result was lost")
				return
			}
			afterError.require(i < len(cuts), "after calls that were cut short and undone, %s failed: %v", name, err)
			undo(err, fmt.Sprintf("after a %s that was cut short (%v)", name, err))
		}
	}
	// persist makes every call in work as a series of repeats.
	persist := func(work func()) {
		n.around = func(ctx context.Context, call func(context.Context) error) error {
			for _, looks := range cuts {
				if cutShort(ctx, looks, call) == nil {
					return nil
				}
			}
			return s.insist(ctx, call)
		}
		afterError.explains("with each call cut short and repeated", work)
	}

	if s.can(volume.CanProvision) && s.can(volume.CanDelete) {
		var v *subject
		interrupt("Provision", func() error {
			cut := n.around
			n.around, v = nil, s.draft("cut")
			prepares.must("Prepare", s.prepare(v))
			n.around = cut
			return s.provision(v)
		}, func(err error, when string) {
			blame, made := noEffect, v.Volume
			if v.Volume = v.unfinished(); !errors.Is(err, volume.ErrNoEffect) {
				blame = deletesByToken
				blame.must("Delete "+when, s.destroy(v))
			}
			v.Volume, v.made = made, true
			s.unlisted(blame, v, when)
			v.made = false
		})
	}

	var u *use
	persist(func() { u = n.use(s.create(s.draft("swept"))) })
	for l := attached; l <= claimed; l++ {
		if l == mounted {
			persist(formatter{u}.formatIfBlank)
		}
		interrupt(rungs[l].up, func() error { return u.up(l) }, func(err error, when string) {
			if u.forget(l); errors.Is(err, volume.ErrNoEffect) {
				noEffect.explains(when, func() { u.checkDown(l) })
			} else {
				undoes.explains(when, func() { u.to(l - 1) })
			}
		})
		persist(func() { u.to(l) })
	}
	persist(func() {
		u.holds(keepsData)
		if s.can(volume.CanSnapshot) {
			c := source{u}.newSnapshot()
			snapshots.must("CreateSnapshot", source{u}.still(c.take))
			c.await()
			deletesSnapshot.must("DeleteSnapshot", c.remove(c.Snapshot))
			c.made = false
		}
		u.survives(keepsData, "at the next mount")
		u.to(created)
		s.discard(u.vol)
	})
}
