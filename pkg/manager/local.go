package manager

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// local is this node's record of one volume, and its claims, as in the state
// file plus the changes that the next checkpoint will write.
type local struct {
	loaded bool
	node   record.Node
	// live and released hold the claims by key. Mortal has the live ones that
	// end with a process.
	live, released, mortal map[string]*record.Claim
	// damage is why the records could not be read, if so.
	damage error

	// parked says that Drain took the volume down, so Run must not restore it.
	parked bool

	stored  []byte   // node, as last written
	markers []string // the index keys that went with it
	staged  []kv.Change
}

func (l *local) claimed() bool { return len(l.live)+len(l.released) > 0 }

func sorted(claims map[string]*record.Claim) []*record.Claim {
	list := make([]*record.Claim, 0, len(claims))
	for _, key := range slices.Sorted(maps.Keys(claims)) {
		list = append(list, claims[key])
	}
	return list
}

// load reads the volume's records if need be. A damaged record is left in
// damage, for it must not stop the calls that get rid of it.
func (t *task) load() error {
	if t.loaded {
		return nil
	}
	t.local = local{live: map[string]*record.Claim{}, released: map[string]*record.Claim{}, mortal: map[string]*record.Claim{}}
	node, err := read[record.Node](t.ctx, t.m.state, record.Nodes+t.name)
	if errors.Is(err, record.ErrDamaged) {
		t.damage = err
	} else if err != nil {
		return err
	}
	claims, damaged, err := readAll[record.Claim](t.ctx, t.m.state, record.Claims+t.name+"/")
	if err != nil {
		return err
	}
	if len(damaged) > 0 || node == nil && len(claims) > 0 {
		t.damage = volume.Errorf(record.ErrDamaged, "this node's records of it are damaged: run `berth recover --rebuild`")
	}
	for _, claim := range claims {
		t.file(claim)
	}
	if node != nil {
		t.node = *node
		t.stored, t.markers = t.encode()
	}
	if node != nil && node.Boot != t.m.boot {
		t.voidBoot()
	}
	t.loaded = t.damage == nil
	return nil
}

// voidBoot forgets the devices and mounts of an earlier boot. Top stays, so
// that the way down still passes every rung.
func (t *task) voidBoot() {
	t.node.Boot = t.m.boot
	t.node.Sure = min(t.node.Sure, record.Attached)
	t.node.Device = volume.Device{Tenure: t.node.Device.Tenure, Context: t.node.Device.Context}
	t.node.Global = volume.GlobalMount{}
	t.node.Frozen = false
	t.node.Unbound = len(t.live) > 0
	for _, claim := range sorted(t.live) {
		if Lifetime(claim.Until) != UntilReleased {
			t.markReleased(claim)
		}
	}
}

func (t *task) file(claim *record.Claim) {
	key := claim.Key()
	t.unfile(key)
	if claim.Released {
		t.released[key] = claim
		return
	}
	t.live[key] = claim
	if Lifetime(claim.Until) == UntilExit {
		t.mortal[key] = claim
	}
}

func (t *task) unfile(key string) {
	delete(t.live, key)
	delete(t.released, key)
	delete(t.mortal, key)
}

// claimIndexes returns the changes that make a claim known by its workload and
// reserve its path.
func claimIndexes(claim *record.Claim) []kv.Change {
	return []kv.Change{put(claim.WorkloadKey(), claim.Key()), putNew(record.Paths+claim.Path, claim.Key())}
}

func (t *task) addClaim(claim *record.Claim) {
	t.staged = append(t.staged, claimIndexes(claim)...)
	t.saveClaim(claim)
}

func (t *task) saveClaim(claim *record.Claim) {
	t.file(claim)
	t.staged = append(t.staged, put(claim.Key(), claim))
}

func (t *task) markReleased(claim *record.Claim) {
	claim.Released = true
	t.saveClaim(claim)
}

func (t *task) dropClaim(claim *record.Claim) {
	if t.unfile(claim.Key()); !t.claimed() {
		t.node.LastUser = claim.Workload
	}
	t.staged = append(t.staged, kv.Delete(claim.Key()))
	for _, index := range claimIndexes(claim) {
		t.staged = append(t.staged, kv.Delete(index.Key))
	}
}

// encode returns the node record as it is to be stored, which is nil if it has
// nothing to say, and the index keys that should exist with it.
func (t *task) encode() (stored []byte, markers []string) {
	n := &t.node
	if n.Volume.ID == "" || n.Top == record.Ground && !t.claimed() && n.Lost == "" && n.LastError == "" {
		return nil, nil
	}
	if n.Top > record.Ground {
		markers = append(markers, t.heldKey())
		if !t.claimed() && n.LastUser != "" { // so that a repeated TearDown finds the volume
			markers = append(markers, record.Workloads+n.LastUser+"/"+t.name+"/")
		}
	}
	return record.Encode(record.Nodes+t.name, n), markers
}

func (t *task) heldKey() string {
	return record.Held + t.node.Volume.Plugin + "/" + t.name
}

// checkpoint makes the changes so far durable. If it fails they are dropped,
// so that the task never acts on an intent that a crash would forget.
func (t *task) checkpoint(what string) error {
	if t.damage != nil {
		return t.damage
	}
	changes, claimsChanged := t.staged, len(t.staged) > 0
	stored, markers := t.encode()
	if !bytes.Equal(stored, t.stored) {
		changes = append(changes, kv.Put(record.Nodes+t.name, stored))
	}
	for _, key := range slices.Concat(t.markers, markers) {
		if !slices.Contains(markers, key) {
			changes = append(changes, kv.Delete(key))
		} else if !slices.Contains(t.markers, key) {
			changes = append(changes, put(key, t.name))
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if err := t.m.commit(t.ctx, t.m.state, what, t.name, changes...); err != nil {
		t.loaded = false
		if err := t.load(); err != nil {
			t.damage = err
		}
		if errors.Is(err, kv.ErrChanged) {
			return volume.Errorf(volume.ErrConflict, "another claim has just taken that path: choose another target or claim name")
		}
		return err
	}
	t.staged, t.stored, t.markers = nil, stored, markers
	t.unpublished = t.unpublished || claimsChanged
	return nil
}

// conclude records how the work on this node ended, and passes its error on.
func (t *task) conclude(err error) error {
	t.node.LastError = ""
	if err != nil {
		t.node.LastError = err.Error()
	}
	if saveErr := t.checkpoint("result"); err == nil {
		return saveErr
	}
	return err
}

// use makes v the volume that this node's record speaks of.
func (t *task) use(v *record.Volume) {
	if t.node.Volume.ID != v.ID {
		t.node = record.Node{Boot: t.m.boot}
	}
	t.node.Volume = *v
	t.node.Volume.Holds, t.node.Volume.Request = nil, record.Request{}
}

// onLadder reports whether this node has, or may have, anything of the volume.
func (t *task) onLadder() bool { return t.node.Top > record.Ground || t.claimed() }

func (t *task) plugin() (volume.Plugin, error) {
	if t.damage != nil {
		return nil, t.damage
	}
	return t.setup.plugin(t.node.Volume.Plugin)
}
