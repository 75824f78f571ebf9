package record

import (
	"cmp"
	"fmt"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Policy says how a volume is guarded and looked after.
type Policy struct {
	Protect       bool          `json:"protect,omitempty"`
	Retain        bool          `json:"retain,omitempty"`
	KeepDeleted   time.Duration `json:"keep_deleted,omitempty"`
	Failover      time.Duration `json:"failover,omitempty"`
	SnapshotEvery time.Duration `json:"snapshot_every,omitempty"`
	SnapshotKeep  int           `json:"snapshot_keep,omitempty"`
}

// Over returns p with its gaps filled from base.
func (p Policy) Over(base Policy) Policy {
	return Policy{
		p.Protect || base.Protect, p.Retain || base.Retain, cmp.Or(p.KeepDeleted, base.KeepDeleted), cmp.Or(p.Failover, base.Failover),
		cmp.Or(p.SnapshotEvery, base.SnapshotEvery), cmp.Or(p.SnapshotKeep, base.SnapshotKeep),
	}
}

// Guards returns the part of the policy that stands in the way of a delete.
func (p Policy) Guards() Policy {
	return Policy{Protect: p.Protect, Retain: p.Retain, KeepDeleted: p.KeepDeleted}
}

// Check refuses a policy that cannot be followed.
func (p Policy) Check() error {
	if min(p.KeepDeleted, p.Failover, p.SnapshotEvery) < 0 || p.SnapshotKeep < 0 {
		return volume.Errorf(volume.ErrInvalid, "a time or a number of snapshots cannot be negative")
	} else if (p.SnapshotEvery == 0) != (p.SnapshotKeep == 0) || p.SnapshotEvery%time.Second != 0 {
		return volume.Errorf(volume.ErrInvalid, "scheduled snapshots need both how often, in whole seconds, and how many to keep")
	}
	return nil
}

// Deleted marks a volume that has given up its name, and is destroyed later.
type Deleted struct {
	Name string    `json:"name"`
	At   time.Time `json:"at"`
	// Until is when it is destroyed.
	Until time.Time `json:"until"`
}

// Bury gives up the volume's name, and has it destroyed after a time.
func (v *Volume) Bury(name string, keep time.Duration) {
	now := time.Now()
	v.Name, v.Deleted = fmt.Sprintf("%.200s.deleted-%.8s", name, v.ID), &Deleted{name, now, now.Add(keep)}
}

// CheckUnprotected refuses to destroy a protected volume.
func (v *Volume) CheckUnprotected() error {
	if v.Policy.Protect {
		return volume.Errorf(volume.ErrConflict, "it is protected: if this is meant, first %v", volume.DoUnprotect.On(v.Name))
	}
	return nil
}

// Indexes returns the keys that lead to the record, each with its value.
func (v *Volume) Indexes() map[string]string {
	indexes := map[string]string{Names + v.Name: v.ID}
	for _, alias := range v.Aliases {
		indexes[alias] = v.Name
	}
	// A change of this value wakes the timers, so a purge that is refused must not change it.
	if v.Deleted != nil {
		indexes[Timed+v.ID] = v.Name
	} else if v.Policy.SnapshotEvery > 0 {
		indexes[Timed+v.ID] = fmt.Sprint(v.Name, " ", v.Phase, " ", v.Policy.SnapshotEvery)
	}
	return indexes
}

// Event is one entry of a node's history.
type Event struct {
	Time   time.Time `json:"time"`
	Volume string    `json:"volume,omitempty"`
	Action string    `json:"action"`
	Detail string    `json:"detail,omitempty"`
	Door   string    `json:"door,omitempty"`
	Caller string    `json:"caller,omitempty"`
	Error  string    `json:"error,omitempty"`
}
