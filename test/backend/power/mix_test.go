//go:build backends

package power

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// caller works on items of its own, one operation at a time, beside the other callers.
type caller struct {
	*manager.Manager
	ctx        context.Context
	root       string
	log        journal
	prefix, fs string
	random     *rand.Rand
	items      map[string]*item
}

// A caller has two volumes, a scratch one, a deleted one that is kept, a snapshot and a
// group of two. It checks a snapshot or the kept volume by making it the probe.
func (c *caller) volumeNames() []string { return []string{c.prefix + "-a", c.prefix + "-b"} }
func (c *caller) scratchName() string   { return c.prefix + "-scratch" }
func (c *caller) keptName() string      { return c.prefix + "-kept" }
func (c *caller) probeName() string     { return c.prefix + "-probe" }
func (c *caller) snapshotNames() []string {
	return []string{c.prefix + "-snapshot", groupName + "." + c.prefix + "-a", groupName + "." + c.prefix + "-b"}
}

const groupName = "group"

// anySnapshot picks one of the snapshots that exist. With none, its item is nil.
func (c *caller) anySnapshot() (string, *item) {
	names := slices.DeleteFunc(c.snapshotNames(), func(name string) bool { return c.items[name] == nil })
	if len(names) == 0 {
		return "", nil
	}
	name := names[c.random.IntN(len(names))]
	return name, c.items[name]
}

// errInapplicable says that an operation does not suit the state that its volume is in.
var errInapplicable = errors.New("inapplicable")

// operations each take a volume and the caller's other one. A weight is the relative chance.
var operations = map[string]struct {
	weight int
	do     func(c *caller, name, other string) error
}{
	"create":          {2, (*caller).create},
	"clone":           {6, (*caller).clone},
	"restore":         {4, (*caller).restore},
	"mount":           {8, (*caller).mount},
	"write":           {10, (*caller).write},
	"unmount":         {6, (*caller).unmount},
	"expand":          {2, (*caller).expand},
	"snapshot":        {2, (*caller).snapshot},
	"delete snapshot": {2, (*caller).deleteSnapshot},
	"delete":          {3, (*caller).delete},
	"update":          {1, (*caller).update},
	"rename":          {2, (*caller).rename},
	"rollback":        {10, (*caller).rollback},
	"move":            {3, (*caller).move},
	"delete and keep": {4, (*caller).deleteAndKeep},
	"undelete":        {4, (*caller).undelete},
	"purge":           {2, (*caller).purge},
	"group snapshot":  {4, (*caller).groupSnapshot},
	"sync":            {2, (*caller).sync},
}

// mix returns only with an error.
func (c *caller) mix() error {
	var deck []string
	for _, operation := range slices.Sorted(maps.Keys(operations)) {
		deck = append(deck, slices.Repeat([]string{operation}, operations[operation].weight)...)
	}
	for {
		names, i := c.volumeNames(), c.random.IntN(2)
		err := operations[deck[c.random.IntN(len(deck))]].do(c, names[i], names[1-i])
		if err != nil && !errors.Is(err, errInapplicable) {
			return err
		}
	}
}

// change journals an operation that turns the named item into after. Do may fill in its UUID.
func (c *caller) change(operation, name string, after *item, do func() error) error {
	return c.journalled(operation, do, entry{Name: name, After: after})
}

// changeBoth is change for an operation that makes or removes two items, both or neither.
func (c *caller) changeBoth(operation string, first, second entry, do func() error) error {
	first.With, second.With = second.Name, first.Name
	return c.journalled(operation, do, first, second)
}

func (c *caller) journalled(operation string, do func() error, entries ...entry) error {
	note := func(done bool) error {
		for _, e := range entries {
			e.Operation, e.Before, e.Done = operation, c.items[e.Name], done
			if err := c.log.note(e); err != nil {
				return err
			} else if done {
				c.items[e.Name] = e.After
			}
		}
		return nil
	}
	if err := note(false); err != nil {
		return err
	} else if err := do(); err != nil {
		return fmt.Errorf("%s %s: %w", operation, entries[0].Name, err)
	}
	return note(true)
}

func failure[T any](_ T, err error) error { return err }

// copyOf returns what a clone or a snapshot of an item should be.
func copyOf(source *item) *item {
	return &item{FS: source.FS, Size: source.Size, UUID: source.UUID, Stamps: source.Stamps}
}

func (c *caller) provision(operation string, after *item, request manager.ProvisionRequest) error {
	if c.items[request.Name] != nil {
		return errInapplicable
	}
	return c.change(operation, request.Name, after, func() error { return failure(c.Provision(c.ctx, request)) })
}

func (c *caller) firstSize() int64 {
	if c.fs == raw || c.fs == "ext4" {
		return loopnode.Size
	}
	return loopnode.LargeSize
}

func (c *caller) create(name, _ string) error {
	request := manager.ProvisionRequest{Name: name, Size: c.firstSize()}
	if request.Spec = (volume.Spec{FS: c.fs}); c.fs == raw {
		request.Spec = volume.Spec{Block: true, Access: volume.SingleNodeWriter}
	}
	return c.provision("create", &item{FS: c.fs, Size: request.Size}, request)
}

// copyable leaves out a volume with no data, which may have no filesystem to copy.
func (c *caller) copyable(name string) bool {
	return c.items[name] != nil && len(c.items[name].Stamps) > 0
}

func (c *caller) clone(name, source string) error {
	if !c.copyable(source) {
		return errInapplicable
	}
	return c.provision("clone", copyOf(c.items[source]), manager.ProvisionRequest{Name: name, Clone: source})
}

func (c *caller) restore(name, _ string) error {
	snapshot, source := c.anySnapshot()
	if source == nil {
		return errInapplicable
	}
	return c.provision("restore", copyOf(source), manager.ProvisionRequest{Name: name, FromSnapshot: snapshot})
}

// The workloads are shared by all callers, so their directories are too.
var workloads = []string{"w1", "w2"}

func (c *caller) mount(name, _ string) error {
	before, workload := c.items[name], workloads[c.random.IntN(len(workloads))]
	if before == nil || slices.Contains(before.Claims, workload) {
		return errInapplicable
	}
	after := *before
	after.Claims = slices.Sorted(slices.Values(append([]string{workload}, before.Claims...)))
	return c.change("mount", name, &after, func() error {
		if _, err := c.SetUp(c.ctx, manager.SetUpRequest{Volume: name, Workload: workload}); err != nil {
			return err
		}
		found, err := c.inspect(name)
		if err == nil {
			err = entry{Name: name, Operation: "mount", After: &after, Done: true}.allows(found)
			after.UUID = found.UUID
		}
		return err
	})
}

// stamped returns the item with one more block of data.
func (c *caller) stamped(before *item) *item {
	after := *before
	after.Stamps = append(slices.Clip(before.Stamps), c.random.Uint64()|1)
	return &after
}

func (c *caller) write(name, _ string) error {
	before := c.items[name]
	if before == nil || len(before.Claims) == 0 {
		return errInapplicable
	}
	after := c.stamped(before)
	return c.change("write", name, after, func() error { return c.writeLast(name, before.Claims[0], after, true) })
}

// unmount first writes without a sync if the claim is the last, for its release must save that too.
func (c *caller) unmount(name, _ string) error {
	before := c.items[name]
	if before == nil || len(before.Claims) == 0 {
		return errInapplicable
	}
	workload, last, after := before.Claims[0], len(before.Claims) == 1, new(*before)
	if last {
		after = c.stamped(after)
	}
	after.Claims = before.Claims[1:]
	return c.change("unmount", name, after, func() error {
		if last {
			if err := c.writeLast(name, workload, after, false); err != nil {
				return err
			}
		}
		return c.release(name, workload)
	})
}

func (c *caller) release(name, workload string) error {
	result, err := c.TearDown(c.ctx, manager.TearDownRequest{Volume: name, Workload: workload, Wait: true})
	if err == nil && len(result.Releasing) > 0 {
		err = fmt.Errorf("left releasing: %v", result.Releasing)
	}
	return err
}

func (c *caller) expand(name, _ string) error {
	before := c.items[name]
	if before == nil || before.Size >= 4*c.firstSize() {
		return errInapplicable
	}
	after := *before
	after.Size *= 2
	return c.change("expand", name, &after, func() error {
		return failure(c.Expand(c.ctx, manager.ExpandRequest{Volume: name, Size: after.Size}))
	})
}

func (c *caller) snapshot(source, _ string) error {
	name := c.snapshotNames()[0]
	if !c.copyable(source) || c.items[name] != nil {
		return errInapplicable
	}
	return c.change("snapshot", name, copyOf(c.items[source]), func() error {
		return failure(c.CreateSnapshot(c.ctx, manager.CreateSnapshotRequest{Volume: source, Name: name}))
	})
}

func (c *caller) deleteSnapshot(_, _ string) error {
	name, before := c.anySnapshot()
	if before == nil {
		return errInapplicable
	}
	return c.change("delete snapshot", name, nil, func() error {
		return failure(c.DeleteSnapshot(c.ctx, manager.DeleteSnapshotRequest{Name: name}))
	})
}

// idle reports whether the volume exists, and has no claims.
func (c *caller) idle(name string) bool {
	return c.items[name] != nil && len(c.items[name].Claims) == 0
}

func (c *caller) delete(name, _ string) error {
	if !c.idle(name) || c.items[name].Keeps {
		return errInapplicable
	}
	return c.change("delete", name, nil, func() error { return failure(c.Delete(c.ctx, manager.DeleteRequest{Volume: name})) })
}
