package ladder

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// binding is one claim's mount of a volume.
type binding struct {
	*Volume
	claim *record.Claim
}

// bind mounts the claim, or verifies its mount. Guarded says that the caller did
// not ask for the sub-path by name.
func (b binding) bind(ctx context.Context, guarded bool) (mount volume.Mount, err error) {
	c, err := b.climber()
	if err != nil {
		return mount, err
	}
	r, claim := &b.State.Volume, b.claim
	// A volume that came with data has it under its sub-path, or the settings are wrong.
	cameWithData := r.Request.Handle+r.Request.FromSnapshot+r.Request.Clone != "" || r.Request.FromFile
	request := volume.SetUpRequest{
		Volume: r.Volume, Global: b.State.Global, Path: claim.Path, MountSpec: claim.Spec, Workload: claim.Workload, Labels: claim.Labels,
		SubPathExpected: guarded && cameWithData && claim.Spec.SubPath != "" && claim.Spec.SubPath == r.Defaults.SubPath,
	}
	if err = mountpoint.Make(claim.Path, r.Block); err == nil {
		mount, err = c.plugin.SetUp(ctx, request)
	}
	// Only a directory that Berth made is its to replace.
	if errors.Is(err, volume.ErrNeedsFile) && claim.Made != "" && mountpoint.Remove(claim.Path, claim.Path) == nil {
		if err = mountpoint.Make(claim.Path, true); err == nil {
			mount, err = c.plugin.SetUp(ctx, request)
		}
	}
	// A plugin that was written before these flags takes no notice of them.
	if err == nil && !r.Block && mountpoint.LacksFlags(claim.Path, claim.Spec) {
		err = volume.Errorf(volume.ErrUnsupported, "plugin %s did not apply the claim's noexec, nosuid or nodev: give them as mount options of the volume", c.plugin.Name)
	}
	return volume.Mount{Path: claim.Path, ReadOnly: claim.Spec.ReadOnly || mount.ReadOnly}, err
}

// unbind unmounts the claim and removes the mount point, if Berth made it.
func (b binding) unbind(ctx context.Context) error {
	c, err := b.climber()
	if err != nil {
		return err
	}
	n, claim := b.State, b.claim
	if err := b.checkNotMoved(); err != nil {
		return err
	}
	err = c.withHolders(ctx, c.plugin.TearDown(ctx, volume.TearDownRequest{Volume: n.Volume.Volume, Global: n.Global, Path: claim.Path}))
	// Another mount may hide the claim's own, unless there has been none in this boot.
	if err == nil && (n.Global.Path != "" || c.plugin.MountDevice == nil) && mountpoint.Mounted(claim.Path) {
		err = volume.Errorf(volume.ErrInUse, "something else is mounted at %q: unmount that first", claim.Path)
	}
	if err != nil && !mountpoint.OutOfReach(claim.Path) {
		return err
	}
	if claim.Target {
		err = mountpoint.Remove(claim.Path, claim.Made)
	} else {
		b.removed.Hold(claim.Path, claim.Made)
		err = mountpoint.Remove(claim.Path, claim.Path)
		b.chores.Go(func() { _ = mountpoint.Remove(filepath.Dir(claim.Path), claim.Made) }) // they stay if they are in use
	}
	if err != nil {
		b.Log.Warn("left a mount point in place", "volume", b.Name, "error", err)
	}
	return nil
}

// checkNotMoved fails if the claim's mount has gone elsewhere with a renamed parent.
// The kernel does not let a mount point itself be renamed, so it has kept its name.
func (b binding) checkNotMoved() error {
	n, path := b.State, b.claim.Path
	if !b.claim.Target || n.Global.Path == "" || mountpoint.Mounted(path) {
		return nil
	}
	table, err := mountpoint.ReadTable()
	claims := slices.Concat(n.Live.Sorted(), n.Released.Sorted())
	for _, mount := range table.Binds(n.Global.Path) {
		now := mount.Mountpoint
		if filepath.Base(now) == filepath.Base(path) && !mountpoint.Within(now, b.Store.Root.Path) &&
			!slices.ContainsFunc(claims, func(claim *record.Claim) bool { return claim.Path == now }) {
			return volume.Errorf(volume.ErrInUse, "its mount at %q is now at %q: rename the directory back, or unmount it there", path, now)
		}
	}
	return err
}

// Unmounted reports whether a claim has lost its mount to something other than Berth.
// It takes no lock, so it looks again once it is sure that no call is at work.
func (l *Ladder) Unmounted(ctx context.Context, claim *record.Claim) bool {
	if claim.Released || mountpoint.Mounted(claim.Path) || l.locks.Peek(claim.Volume) != nil {
		return false
	}
	stored, _ := l.Store.Local.Get(ctx, claim.Key())
	return stored != nil && !mountpoint.Mounted(claim.Path)
}

// withParents runs work while the three directories above each new claim under the root
// are made, for they cost nearly as much as a commit. A crash can leave them behind, empty,
// for a sweep. The mount point itself may be another volume's until the claim is on record.
func (v *Volume) withParents(attempts []*attempt, work func() error) error {
	var made []*record.Claim
	for _, a := range attempts {
		if a.New && !a.claim.Target {
			made = append(made, a.claim)
			v.chores.Go(func() { _ = mountpoint.Make(filepath.Dir(a.claim.Path), false) }) // bind tries again
		}
	}
	err := work()
	if v.chores.Wait(); err != nil {
		for _, claim := range made {
			_ = mountpoint.Remove(filepath.Dir(claim.Path), claim.Made)
		}
	}
	return err
}
