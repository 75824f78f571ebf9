//go:build backends

package power

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

const labelKey = "stamp"

// A move goes from one of the classes to the other.
var classes = map[string]manager.Class{"here": {Plugin: "loop"}, "there": {Plugin: "loop"}}

// update changes a label and the policy together.
func (c *caller) update(name, _ string) error {
	if c.items[name] == nil {
		return errInapplicable
	}
	return c.setKeeps(name, !c.items[name].Keeps)
}

func (c *caller) setKeeps(name string, keeps bool) error {
	after, policy := *c.items[name], manager.Policy{}
	if after.Label, after.Keeps = fmt.Sprint(c.random.Uint32()), keeps; keeps {
		policy.KeepDeleted = 1000 * time.Hour
	}
	return c.change("update", name, &after, func() error {
		return failure(c.Update(c.ctx, manager.UpdateRequest{Volume: name, Labels: map[string]string{labelKey: after.Label}, Policy: &policy}))
	})
}

// pass journals an operation that gives an item another name.
func (c *caller) pass(operation, from, to string, do func() error) error {
	if !c.idle(from) || c.items[to] != nil {
		return errInapplicable
	}
	return c.changeBoth(operation, entry{Name: from}, entry{Name: to, After: c.items[from]}, do)
}

func (c *caller) rename(name, to string) error {
	return c.pass("rename", name, to, func() error { return failure(c.Rename(c.ctx, manager.RenameRequest{Volume: name, Name: to})) })
}

// replaceable leaves out a volume that would keep its former storage, for which a caller has no item.
func (c *caller) replaceable(name string) bool { return c.idle(name) && !c.items[name].Keeps }

func (c *caller) rollback(name, _ string) error {
	if !c.replaceable(name) {
		return errInapplicable
	}
	v, err := c.Get(c.ctx, manager.GetRequest{Volume: name})
	list, listErr := c.ListSnapshots(c.ctx, manager.ListSnapshotsRequest{})
	if err := errors.Join(err, listErr); err != nil {
		return err
	}
	i := slices.IndexFunc(list.Snapshots, func(s manager.Snapshot) bool { return s.VolumeID == v.ID })
	if i < 0 {
		return errInapplicable
	}
	snapshot, after := list.Snapshots[i].Name, *c.items[name]
	after.Stamps = c.items[snapshot].Stamps
	return c.change("rollback", name, &after, func() error {
		return failure(c.Rollback(c.ctx, manager.RollbackRequest{Volume: name, Snapshot: snapshot}))
	})
}

func (c *caller) move(name, _ string) error {
	if !c.replaceable(name) {
		return errInapplicable
	}
	after := *c.items[name]
	after.Class = map[bool]string{true: "here", false: "there"}[after.Class == "there"]
	return c.change("move", name, &after, func() error { return failure(c.Move(c.ctx, manager.MoveRequest{Volume: name, Class: after.Class})) })
}

func (c *caller) deleteAndKeep(name, _ string) error {
	if c.items[name] == nil || !c.items[name].Keeps {
		return errInapplicable
	}
	return c.keep("delete and keep", name)
}

func (c *caller) keep(operation, name string) error {
	return c.pass(operation, name, c.keptName(), func() error { return failure(c.Delete(c.ctx, manager.DeleteRequest{Volume: name})) })
}

// kept returns the name under which the caller's deleted volume is kept, if it has one.
func (c *caller) kept() (name string, err error) {
	list, err := c.List(c.ctx, manager.ListRequest{Deleted: true})
	for _, v := range list.Volumes {
		if !c.owns(v.DeletedName) {
			continue
		} else if name != "" {
			return "", fmt.Errorf("both %s and %s are kept", name, v.Name)
		}
		name = v.Name
	}
	return name, err
}

func (c *caller) undelete(name, _ string) error { return c.bringBack("undelete", name) }

func (c *caller) bringBack(operation, name string) error {
	return c.pass(operation, c.keptName(), name, func() error {
		kept, err := c.kept()
		return errors.Join(err, failure(c.Undelete(c.ctx, manager.UndeleteRequest{Volume: kept, Name: name})))
	})
}

func (c *caller) purge(_, _ string) error {
	if c.items[c.keptName()] == nil {
		return errInapplicable
	}
	return c.change("purge", c.keptName(), nil, func() error {
		kept, err := c.kept()
		return errors.Join(err, failure(c.Delete(c.ctx, manager.DeleteRequest{Volume: kept})))
	})
}

// keepNothing makes sure that a delete of the caller's volumes leaves none.
func (c *caller) keepNothing() (err error) {
	if c.items[c.keptName()] != nil {
		err = c.purge("", "")
	}
	for _, name := range c.volumeNames() {
		if c.items[name] != nil {
			err = errors.Join(err, c.setKeeps(name, false))
		}
	}
	return err
}

func (c *caller) groupSnapshot(_, _ string) error {
	var members []entry
	for _, source := range c.volumeNames() {
		name := groupName + "." + source
		if !c.copyable(source) || c.items[name] != nil || c.fs == raw && !c.idle(source) {
			return errInapplicable
		}
		members = append(members, entry{Name: name, After: copyOf(c.items[source])})
	}
	return c.changeBoth("group snapshot", members[0], members[1], func() error {
		return failure(c.CreateSnapshots(c.ctx, manager.CreateSnapshotsRequest{Volumes: c.volumeNames(), Name: groupName}))
	})
}

// sync gives the caller's own workload a scratch clone, or takes that away. The
// volume must exist just as long as its claim.
func (c *caller) sync(source, _ string) error {
	name, request := c.scratchName(), manager.SyncRequest{Workload: c.prefix + "-job"}
	var after *item
	if c.items[name] == nil {
		if !c.copyable(source) {
			return errInapplicable
		}
		after = copyOf(c.items[source])
		after.Claims = []string{request.Workload}
		request.Claims = []manager.SetUpRequest{{Volume: name, Scratch: &manager.ProvisionRequest{Clone: source}}}
	}
	return c.change("sync", name, after, func() error {
		result, err := c.Sync(c.ctx, request)
		if err == nil && len(result.Releasing) > 0 {
			err = fmt.Errorf("left releasing: %v", result.Releasing)
		}
		return err
	})
}

// cancel gives up the caller's interrupted operation, if that only makes something
// new. The journal allows such an item to be absent.
func (c *caller) cancel(last map[string]entry) error {
	makes := []string{"create", "clone", "restore", "snapshot", "group snapshot"}
	if !slices.ContainsFunc(append(c.volumeNames(), c.snapshotNames()...), func(name string) bool {
		return !last[name].Done && slices.Contains(makes, last[name].Operation)
	}) {
		return nil
	}
	for _, name := range c.volumeNames() {
		result, err := c.Cancel(c.ctx, manager.CancelRequest{Volume: name})
		if len(result.Cancelled) > 0 {
			err = errors.Join(err, c.log.note(entry{Name: c.prefix + "-cancelled", Operation: "cancel", Done: true}))
		}
		if err != nil && !errors.Is(err, volume.ErrNotFound) {
			return fmt.Errorf("cancel %s: %w", name, err)
		}
	}
	return nil
}
