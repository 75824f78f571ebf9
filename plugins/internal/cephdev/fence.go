package cephdev

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// occupants are the clients that Ceph itself sees at an image.
type occupants struct{ lockers, watchers []ceph.Peer }

func at(address string) func(ceph.Peer) bool {
	return func(p ceph.Peer) bool { return p.Address == address }
}

func (o occupants) none() bool { return len(o.lockers)+len(o.watchers) == 0 }

func (o occupants) has(address string) bool {
	return slices.ContainsFunc(o.lockers, at(address)) || slices.ContainsFunc(o.watchers, at(address))
}

func (o occupants) without(address string) occupants {
	return occupants{slices.DeleteFunc(slices.Clone(o.lockers), at(address)), slices.DeleteFunc(slices.Clone(o.watchers), at(address))}
}

func (o occupants) String() string {
	var names []string
	for _, p := range o.lockers {
		names = append(names, fmt.Sprintf("%s (%s, lock %q)", p.Name, p.Address, p.Cookie))
		o = o.without(p.Address)
	}
	for _, p := range o.watchers {
		names = append(names, fmt.Sprintf("%s (%s)", p.Name, p.Address))
	}
	return strings.Join(names, " and ")
}

// writers returns the clients that a take-over must cut off, or false if that
// would be a guess. A lock's holder is the writer if it watches. A kubelet
// takes its lock with one client and maps with another, or takes no lock.
func (o occupants) writers() ([]string, bool) {
	var addresses []string
	lockerWatches := false
	for _, p := range o.lockers {
		addresses = append(addresses, p.Address)
		lockerWatches = lockerWatches || slices.ContainsFunc(o.watchers, at(p.Address))
	}
	if lockerWatches || len(o.watchers) == 0 {
		return addresses, true
	}
	watcher := o.watchers[0].Address
	return append(addresses, watcher), len(o.without(watcher).watchers) == 0
}

func (s *site) occupants() (o occupants, err error) {
	if o.lockers, err = s.client.Lockers(s.image); err == nil {
		o.watchers, err = s.client.Watchers(s.image)
	}
	return o, err
}

// others returns the occupants besides the hold's client that may be writers.
func (s *site) others() (occupants, error) {
	o, err := s.occupants()
	if s.image.Mirrored && s.image.Features&ceph.ExclusiveLock != 0 {
		o.watchers = nil // rbd-mirror watches, and a writer has the lock
	}
	return o.without(s.hold.Client), err
}

func (s *site) heldBy(holder string) error {
	return volume.Errorf(volume.ErrConflict, "image %s is held by %s: release it there, or %v, which fences that holder", s.image.Image, holder, volume.Remedy{Action: volume.DoTakeOver})
}

func (s *site) evict(address string, duration time.Duration) error {
	if slices.Contains(s.evicted, address) {
		return nil
	}
	s.changed, s.evicted = true, append(s.evicted, address)
	s.caller.Host.Log.Info("blocklisting a Ceph client", "image", s.image.String(), "client", address)
	return s.caller.Step("Blocklist", func() error { return s.client.Evict(s.image.Image, address, duration) })
}

// vacate returns nil once no other node can write, which takes a take-over
// unless there is none. It leaves the hold to its caller.
func (s *site) vacate(takeOver bool) error {
	if s.hold != (hold{}) && !takeOver {
		return s.heldBy(s.hold.String())
	}
	others, err := s.others()
	if err != nil {
		return err
	}
	if s.hold.Client == "" {
		return s.displace(others, takeOver)
	}
	// Who watches beside a live holder is a bystander, such as a backup. Who has
	// come since the holder died, or has a lock, may be a writer.
	present, err := s.occupants()
	if err != nil {
		return err
	}
	wasAlive := present.has(s.hold.Client) || slices.Contains(s.evicted, s.hold.Client)
	if len(others.lockers) > 0 || len(others.watchers) > 0 && !wasAlive {
		return volume.Errorf(volume.ErrConflict, "image %s is held by %s, but %s uses it too: stop that client, or blocklist it and remove its lock, and try again", s.image.Image, s.hold, others)
	}
	return s.evict(s.hold.Client, ceph.MaybeAlive)
}

// displace is vacate for clients that are not Berth's.
func (s *site) displace(others occupants, takeOver bool) error {
	if others.none() {
		return nil
	}
	if !takeOver {
		return s.heldBy(others.String())
	}
	addresses, certain := others.writers()
	if !certain {
		return volume.Errorf(volume.ErrConflict, "image %s is open at %s, and any of them may be its writer: stop them, or use 'ceph osd blocklist add'", s.image.Image, others)
	}
	for _, address := range addresses {
		if err := s.evict(address, ceph.MaybeAlive); err != nil {
			return err
		}
	}
	return nil
}

// evictWriter frees the image of whichever other node writes to it.
func (s *site) evictWriter(ctx context.Context) error {
	first := s.hold
	return s.update(ctx, "BreakLock", func() (hold, error) {
		if s.mine() {
			return s.hold, nil
		}
		return hold{}, s.vacate(s.hold.ID == first.ID)
	})
}

// fence frees the image of the recorded holder, and of no other.
func (s *site) fence(ctx context.Context, req volume.FenceRequest) error {
	recorded := req.Device.Context[clientEntry]
	if recorded != "" {
		if err := s.evict(recorded, ceph.MaybeAlive); err != nil {
			return err
		}
	}
	unrecorded := len(req.Device.Context) == 0
	err := s.evictReaders(ctx, func(reader hold) bool {
		return reader.Client == recorded || unrecorded && reader.Node == req.Node
	})
	if err != nil {
		return err
	}
	return s.update(ctx, "BreakLock", func() (hold, error) {
		theirs := s.hold.ID == req.Device.Context[holdEntry]
		if unrecorded {
			theirs = s.hold.Node == req.Node && !s.mine()
		}
		switch {
		case !theirs:
			return s.hold, nil
		case s.hold.Client == "", s.hold.Client == recorded:
			return hold{}, nil
		}
		// The holder has connected again since it made its record.
		return hold{}, s.evict(s.hold.Client, ceph.MaybeAlive)
	})
}
