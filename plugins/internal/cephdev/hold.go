package cephdev

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// holdAttribute is on the image's header, so it is not copied to clones.
const holdAttribute = "berth.hold"

// hold is the writer's lock on an image, and is zero while there is none. It
// changes only by compare-and-swap. RBD's own locks cannot serve: one that is
// kept stops snapshots and growth, and none outlasts a reboot as its holder's.
type hold struct {
	// ID lasts until the hold is released or taken over.
	ID string `json:"id,omitempty"`
	// Tenure is [volume.Device.Tenure].
	Tenure string `json:"tenure,omitempty"`
	// Owner identifies the holder's root. Node is its name, which others may share.
	Owner string `json:"owner,omitempty"`
	Node  string `json:"node,omitempty"`
	// Client is the address to fence. It is empty until a device can write.
	Client string `json:"client,omitempty"`
}

func (h hold) String() string {
	if h.Client == "" {
		return "node " + h.Node
	}
	return fmt.Sprintf("node %s (%s)", h.Node, h.Client)
}

// site is one call's view of an image and its hold.
type site struct {
	caller ceph.Caller
	client *ceph.Client
	image  ceph.ImageInfo
	// owner is this root's [hold.Owner].
	owner string

	hold    hold
	readers map[string]hold
	version uint64
	// changed says that the call may have had an effect.
	changed bool
	// evicted are the clients that the call has cut off.
	evicted []string
}

func (c *Connector) visit(client *ceph.Client, t Target) (*site, error) {
	image, err := client.Find(t.Image, t.Identity)
	if err != nil {
		return nil, err
	}
	owner, err := ownerID(c.caller.Host.Dir)
	if err != nil {
		return nil, err
	}
	s := &site{caller: c.caller, client: client, image: image, owner: owner}
	return s, s.read()
}

func (s *site) mine() bool { return s.hold.Owner == s.owner }

func (s *site) read() error {
	attributes, version, err := s.client.ReadAttributes(s.image.Place, s.image.Header())
	s.hold, s.readers, s.version = hold{}, map[string]hold{}, version
	decode := func(name string, into any) error {
		if value := attributes[name]; len(value) > 0 && (value[0] != '{' || json.Unmarshal(value, into) != nil) {
			return volume.Errorf(volume.ErrNeedsRepair, "the lock of %s is unreadable: once no node uses the image, remove the attribute %s from the object %s with 'rados rmxattr'",
				s.image.Image, name, s.image.Header())
		}
		return nil
	}
	return cmp.Or(err, decode(holdAttribute, &s.hold), decode(readersAttribute, &s.readers))
}

// CheckUnheld returns [volume.ErrInUse] if a node holds the image, as it may
// while it is down, or if any client has it open for writing.
func CheckUnheld(client *ceph.Client, image ceph.ImageInfo) error {
	s := &site{client: client, image: image}
	if err := s.read(); err != nil {
		return err
	}
	if s.hold != (hold{}) {
		return volume.Errorf(volume.ErrInUse, "image %s is held by %s: release it there first", image.Image, s.hold)
	}
	if reader, ok := s.otherReader(); ok {
		return volume.Errorf(volume.ErrInUse, "image %s is read by %s: release it there first", image.Image, reader)
	}
	others, err := s.others()
	if err == nil && !others.none() {
		err = volume.Errorf(volume.ErrInUse, "image %s is held by %s: stop that client first", image.Image, others)
	}
	return err
}

// update replaces the hold with what decide returns.
func (s *site) update(ctx context.Context, step string, decide func() (hold, error)) error {
	return s.swap(ctx, step, holdAttribute, func() (any, error) {
		next, err := decide()
		if err != nil || next == s.hold {
			return nil, err
		}
		return next, nil
	})
}

// swap writes what decide returns, unless that is nil, and decides afresh
// whenever another client has changed the header meanwhile.
func (s *site) swap(ctx context.Context, step, attribute string, decide func() (any, error)) error {
	for ctx.Err() == nil {
		if err := s.read(); err != nil {
			return err
		}
		next, err := decide()
		if err != nil || next == nil {
			return err
		}
		value, err := json.Marshal(next)
		if err != nil {
			return err
		}
		err = s.caller.Step(step, func() error {
			return s.client.WriteAttribute(s.image.Place, s.image.Header(), attribute, value, s.version)
		})
		if errors.Is(err, ceph.ErrChanged) {
			continue
		}
		s.changed = true
		if err != nil {
			return err
		}
		return s.read()
	}
	return context.Cause(ctx)
}

// checkNotFenced fails if this node had the hold and did not give it up itself.
func (s *site) checkNotFenced(req volume.ConnectRequest) error {
	if req.Previous.Tenure == "" || req.TakeOver || s.mine() {
		return nil
	}
	return s.fenced()
}

func (s *site) fenced() error {
	if s.hold == (hold{}) {
		return volume.Errorf(volume.ErrFenced, "image %s was taken from this node, and is free again: mount it anew to use it here", s.image.Image)
	}
	return volume.Errorf(volume.ErrFenced, "image %s was taken over by %s", s.image.Image, s.hold)
}

// acquire gives this node the hold, with no client yet and no other writer left.
func (s *site) acquire(ctx context.Context, req volume.ConnectRequest) error {
	var refusal error
	first := s.hold
	if req.TakeOver {
		if err := s.evictReaders(ctx, everyReader); err != nil {
			return err
		}
	}
	err := s.update(ctx, "Lock", func() (hold, error) {
		if err := s.checkNotFenced(req); err != nil {
			return hold{}, err
		}
		if reader, ok := s.otherReader(); ok {
			return hold{}, s.heldBy("the reader " + reader.String())
		}
		// A take-over is aimed at the holder that it found, not at a later one.
		takeOver := req.TakeOver && s.hold.ID == first.ID
		if !s.mine() {
			return hold{ID: rand.Text(), Tenure: rand.Text(), Owner: s.owner, Node: s.caller.Host.Node}, s.vacate(takeOver)
		}
		next := s.hold
		next.Node, next.Client = s.caller.Host.Node, ""
		if s.hold.Client != "" {
			if err := s.evict(s.hold.Client, ceph.Dead); err != nil {
				return hold{}, err
			}
		}
		others, err := s.others()
		if err != nil || others.none() {
			return next, err
		}
		// A client that knows nothing of holds came while this node was away.
		next.Tenure = rand.Text()
		refusal = s.displace(others, takeOver)
		return next, nil
	})
	return errors.Join(err, refusal)
}

// announce records which client writes for this node.
func (s *site) announce(ctx context.Context, address string) error {
	return s.update(ctx, "RecordClient", func() (hold, error) {
		if !s.mine() {
			return hold{}, s.fenced()
		}
		next := s.hold
		next.Client = address
		return next, nil
	})
}

// release gives up this node's hold, once its device is gone.
func (s *site) release(ctx context.Context) error {
	if _, reads := s.readers[s.owner]; reads {
		err := s.updateReaders(ctx, "Unlock", func(readers map[string]hold) error {
			delete(readers, s.owner)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.update(ctx, "Unlock", func() (hold, error) {
		if !s.mine() {
			return s.hold, nil
		}
		// A client that was killed keeps its watch for a while, and its lock for good.
		present, err := s.occupants()
		if err == nil && present.has(s.hold.Client) {
			err = s.evict(s.hold.Client, ceph.Dead)
		}
		return hold{}, err
	})
}
