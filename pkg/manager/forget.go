package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Forget drops the record of a volume that no node holds, and leaves the
// backend volume as it is. An unknown name is a success.
func (m *Manager) Forget(ctx context.Context, request ForgetRequest) (ForgetResult, error) {
	return operate(ctx, m, "Forget", request.Volume, func(t *task) (ForgetResult, error) {
		if request.Force {
			return t.forgetByForce()
		}
		v, err := m.catalog.get(t.ctx, t.name)
		if err != nil {
			return ForgetResult{}, ignore(err, errNoVolume)
		}
		if v.Phase != record.Ready {
			return ForgetResult{}, volume.Errorf(volume.ErrConflict, "its state is %s: finish that with `berth recover`, or use --force", v.Phase)
		}
		if err := t.vacate(); err != nil {
			return ForgetResult{}, err
		}
		// The check and the removal are one transaction, lest another node take it between them.
		_, err = m.catalog.update(t.ctx, "forgotten", v.ID, func(v *record.Volume) error {
			if err := checkUnheld(v); err != nil || m.cluster == nil {
				return err
			}
			return errRemove
		})
		if err := ignore(err, errNoVolume); err != nil {
			return ForgetResult{}, err
		}
		return ForgetResult{Existed: true, Handle: v.Handle}, t.dropRecord(v, true)
	})
}

func (t *task) forgetByForce() (result ForgetResult, err error) {
	abandon := func(format string, args ...any) {
		result.Abandoned = append(result.Abandoned, fmt.Sprintf(format, args...))
	}
	v, findErr := t.m.catalog.get(t.ctx, t.name)
	if findErr != nil && !isAny(findErr, errNoVolume, record.ErrDamaged) {
		return result, findErr
	}
	result.Existed = !errors.Is(findErr, errNoVolume) || t.onLadder() || t.damage != nil
	_, _ = t.tearDown("") // what it cannot undo is listed below
	if err := t.ctx.Err(); err != nil {
		return result, err
	}
	if t.damage != nil {
		abandon("whatever this node has mounted or attached, as its records are damaged")
	}
	for _, claim := range append(sorted(t.live), sorted(t.released)...) {
		abandon("workload %s's mount at %s", claim.Workload, claim.Path)
	}
	if n := &t.node; n.Top > record.Ground {
		plugin, _ := t.setup.plugin(n.Volume.Plugin)
		if n.Top >= record.Mounted {
			abandon("the mount at %s", t.globalPath())
		}
		if n.Top >= record.Connected && n.Device.Path != "" {
			abandon("the device %s", n.Device.Path)
		}
		if n.Top >= record.Attached && (plugin == nil || implements[volume.Attacher](plugin)) {
			abandon("this node's attachment at the backend")
		}
	}
	if err := t.eraseLocal(); err != nil || errors.Is(findErr, errNoVolume) {
		return result, err
	}
	if v == nil {
		abandon("the backend volume, whose record is damaged: `berth discover` finds it")
		return result, t.eraseDamaged()
	}
	result.Handle = v.Handle
	if v.Phase != record.Ready {
		abandon("whatever the backend holds with the token %s, as the volume's state was %s", v.ID, v.Phase)
	}
	if err := t.dropRecord(v, true); err != nil {
		return result, err
	}
	for _, node := range t.m.otherHolders(v) {
		abandon("node %s's hold, which that node releases when it next recovers", node)
		t.m.ring(t.ctx, node)
	}
	return result, nil
}

// eraseLocal removes all of this node's records of the volume, readable or not.
func (t *task) eraseLocal() error {
	changes := []kv.Change{kv.Delete(record.Nodes + t.name)}
	for _, index := range []struct {
		prefix string
		part   int
	}{{record.Claims, 1}, {record.Workloads, 2}, {record.Held, 2}} {
		entries, err := t.m.state.List(t.ctx, index.prefix)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if record.Part(entry.Key, index.part) == t.name {
				changes = append(changes, kv.Delete(entry.Key))
			}
		}
	}
	paths, err := keysHolding(t.ctx, t.m.state, record.Paths+"/", func(claim string) bool { return record.Part(claim, 1) == t.name })
	if err != nil {
		return err
	}
	err = t.m.commit(t.ctx, t.m.state, "forgotten", t.name, append(changes, paths...)...)
	t.loaded = false
	return cmp.Or(err, t.load())
}

// eraseDamaged removes a catalog record that cannot be read.
func (t *task) eraseDamaged() error {
	store := t.m.catalog.store
	changes, err := keysHolding(t.ctx, store, record.Aliases, func(name string) bool { return name == t.name })
	if err != nil {
		return err
	}
	id, err := read[string](t.ctx, store, record.Names+t.name)
	if err != nil {
		return err
	}
	if id != nil {
		changes = append(changes, kv.Delete(record.Volumes+*id))
		if err := t.m.keepReceipt(*id, record.Receipt{}); err != nil {
			return err
		}
	}
	return t.m.commit(t.ctx, store, "forgotten", t.name, append(changes, kv.Delete(record.Names+t.name))...)
}

// keysHolding returns the deletion of each index entry whose text matches.
func keysHolding(ctx context.Context, store kv.Store, prefix string, match func(string) bool) (changes []kv.Change, err error) {
	entries, err := store.List(ctx, prefix)
	for _, entry := range entries {
		if text, err := record.Decode[string](entry.Key, entry.Value); err == nil && match(*text) {
			changes = append(changes, kv.Delete(entry.Key))
		}
	}
	return changes, err
}
