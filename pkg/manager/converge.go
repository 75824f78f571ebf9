package manager

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// The claims say what is wanted. Release takes away what they do not want, and
// restore brings about what they do; every call changes the claims and then
// runs one of the two, and recovery runs both.

// release unmounts the claims that have ended, and takes the volume down if no
// claim is left.
func (t *task) release() error {
	if err := t.unbindEnded(); err != nil || t.claimed() {
		return err
	}
	t.node.Unbound = false
	if err := t.descend(record.Ground); err != nil {
		return err
	}
	t.node.Writer, t.node.LastUser = "", ""
	if t.node.Volume.Inline {
		return t.dropInline(t.node.Volume.ID)
	}
	return nil
}

// dropInline removes an inline volume's record once no node holds it.
func (t *task) dropInline(id string) error {
	_, err := t.m.catalog.update(t.ctx, "forgotten", id, func(v *record.Volume) error {
		if len(v.Holds) > 0 {
			return nil
		}
		return cmp.Or(t.m.root.DropReceipt(id), errRemove)
	})
	return ignore(err, errNoVolume)
}

// unbindEnded finishes what was left over: a freeze, and the mounts of claims
// that were released or whose process has gone.
func (t *task) unbindEnded() error {
	if t.damage != nil {
		return t.damage
	}
	if err := t.thaw(); err != nil {
		return err
	}
	for _, claim := range sorted(t.mortal) {
		if !running(claim) {
			t.m.log.Info("the claim's process has ended", "volume", t.name, "workload", claim.Workload)
			t.markReleased(claim)
		}
	}
	var first error
	for _, claim := range sorted(t.released) {
		if err := t.unbind(claim); err != nil {
			first = cmp.Or(first, err)
			continue
		}
		t.dropClaim(claim)
	}
	return first
}

// restore mounts the volume, and its claims if they may not be mounted. A claim
// that fails does not stop the others, and its error comes back on its own.
func (t *task) restore() (claimErr, err error) {
	t.parked = false
	cold := t.node.Global.Path == ""
	err = t.climb(record.Mounted)
	if err == nil && cold && t.node.Volume.Behind {
		// The volume is usable at its old size, so this cannot fail a mount.
		if err := t.growFilesystem(true); err != nil {
			t.m.log.Warn("cannot grow the filesystem", "volume", t.name, "error", err)
		}
		err = t.climb(record.Mounted)
	}
	if !t.node.Unbound {
		return nil, err
	}
	for _, claim := range sorted(t.live) {
		bindErr := err
		if err == nil {
			_, bindErr = t.bind(claim)
		}
		if bindErr != nil {
			// Leave no empty directory where a workload expects its volume.
			_ = mountpoint.Remove(claim.Path, claim.Made)
			claimErr = cmp.Or(claimErr, fmt.Errorf("workload %s: %w", claim.Workload, bindErr))
		}
	}
	t.node.Unbound = claimErr != nil
	return claimErr, err
}

// bind mounts one claim, or verifies its mount.
func (t *task) bind(claim *record.Claim) (mount volume.Mount, err error) {
	plugin, err := t.plugin()
	if err != nil {
		return mount, err
	}
	if err := mountpoint.Make(claim.Path, t.node.Volume.Block); err != nil {
		return mount, err
	}
	request := volume.SetUpRequest{Volume: t.node.Volume.Volume, Global: t.node.Global, Path: claim.Path, MountSpec: claim.Spec}
	if err := ask(t, plugin, "SetUp", plugin.SetUp, request, &mount); err != nil {
		return mount, err
	}
	return volume.Mount{Path: claim.Path, ReadOnly: claim.Spec.ReadOnly || mount.ReadOnly}, nil
}

// unbind unmounts one claim and removes the mount point, if Berth made it.
func (t *task) unbind(claim *record.Claim) error {
	plugin, err := t.plugin()
	if err != nil {
		return err
	}
	request := volume.TearDownRequest{Volume: t.node.Volume.Volume, Global: t.node.Global, Path: claim.Path}
	if err := tell(t, plugin, "TearDown", plugin.TearDown, request); err != nil {
		return t.withHolders(plugin, err)
	}
	// Another mount may hide the claim's own, unless there has been none in this boot.
	mayBeBound := t.node.Global.Path != "" || !implements[volume.DeviceMounter](plugin)
	if mayBeBound && mountpoint.Mounted(claim.Path) {
		return volume.Errorf(volume.ErrInUse, "something else is mounted at %q: unmount that first", claim.Path)
	}
	if err := t.removeMountPoint(claim); err != nil {
		t.m.log.Warn("left a mount point in place", "volume", t.name, "error", err)
	}
	return nil
}

// unbindAll takes the volume down to a rung and keeps its claims, for restore.
func (t *task) unbindAll(to record.Rung) error {
	if err := t.unbindEnded(); err != nil {
		return err
	}
	t.node.Unbound = len(t.live) > 0
	if err := t.checkpoint("unbinding"); err != nil {
		return err
	}
	for _, claim := range sorted(t.live) {
		if err := t.unbind(claim); err != nil {
			return err
		}
	}
	return t.descend(to)
}

// lose ends every claim after another node took the volume, so that nothing
// here takes it back unasked.
func (t *task) lose(cause error) error {
	t.m.log.Warn("another node took the volume; its claims here are dropped", "volume", t.name, "cause", cause)
	t.node.Lost = cause.Error()
	for _, claim := range sorted(t.live) {
		t.markReleased(claim)
	}
	return t.checkpoint("lost")
}

// converge verifies the volume on this node and brings it to what its claims want.
func (t *task) converge() error {
	releaseErr := t.release()
	if len(t.live) == 0 || t.damage != nil {
		return releaseErr
	}
	var claimErr error
	err := t.verify()
	if errors.Is(err, errDeadDevice) {
		// The plugin can replace the device once nothing is mounted from it.
		if err = t.unbindAll(record.Connected); err == nil {
			err = t.verify()
		}
	}
	if err == nil {
		t.node.Unbound = true
		claimErr, err = t.restore()
	}
	if errors.Is(err, volume.ErrFenced) {
		if err := t.lose(err); err != nil {
			return err
		}
		return t.release()
	}
	return cmp.Or(err, claimErr, releaseErr)
}

// borrow runs work with the volume at exactly the given rung, and then puts it
// back where its claims want it.
func (t *task) borrow(v *record.Volume, at record.Rung, work func() error) error {
	if err := t.adopt(v); err != nil {
		return err
	}
	if !t.onLadder() {
		t.node.ReadOnly, t.node.Label = false, ""
	}
	err := t.moveTo(at)
	if err == nil {
		err = work()
	}
	// The work's result stands, whether or not the volume can be put back yet.
	_ = t.conclude(cmp.Or(err, t.regardless(func() error {
		if len(t.live) > 0 && t.node.Sure == record.Mounted && !t.node.Unbound && !errors.Is(err, volume.ErrFenced) {
			return nil
		}
		return t.converge()
	})))
	return err
}

func (t *task) moveTo(at record.Rung) error {
	if err := t.descend(at); err != nil {
		return err
	}
	return t.climb(at)
}

// adopt makes v the volume that this node works on. What is left of an earlier
// volume of the same name goes first.
func (t *task) adopt(v *record.Volume) error {
	if t.damage != nil {
		return t.damage
	}
	if t.node.Volume.ID != v.ID && t.onLadder() {
		if err := t.lose(errors.New("another node removed it from the catalog")); err != nil {
			return err
		}
		if err := t.conclude(t.release()); err != nil {
			return fmt.Errorf("an earlier volume of that name is not yet released here: %w", err)
		}
	}
	t.use(v)
	return nil
}

// find returns the catalog's record of a volume that is ready for use. It first
// tries to finish what an interrupted call left, for this call may be its retry.
func (t *task) find() (*record.Volume, error) {
	if t.node.Frozen || t.onLadder() && len(t.live) == 0 {
		_ = t.conclude(t.release()) // on record, and Run tries again
	}
	v, err := t.m.catalog.get(t.ctx, t.name)
	if err != nil {
		return nil, err
	}
	return v, cmp.Or(checkReady(v), t.damage)
}

// vacate fails unless the volume can be taken off this node's ladder now.
func (t *task) vacate() error {
	if !t.onLadder() {
		return t.damage
	}
	if err := t.conclude(t.release()); err != nil {
		return err
	}
	return t.checkUnclaimed()
}

func (t *task) checkUnclaimed() error {
	if len(t.live) == 0 {
		return nil
	}
	more := ""
	if len(t.live) > 1 {
		more = fmt.Sprintf(", as do %d more claims", len(t.live)-1)
	}
	return volume.Errorf(volume.ErrInUse, "workload %s uses it%s: unmount it first", sorted(t.live)[0].Workload, more)
}
