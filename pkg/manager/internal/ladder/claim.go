package ladder

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// CheckClaim checks what can be checked of a claim without its volume, and
// returns a copy to store. A claim's Path is its target, if it has one.
func (l *Ladder) CheckClaim(ctx context.Context, claim record.Claim) (*record.Claim, error) {
	spec := &claim.Spec
	view, err := backend.CleanDefaults(record.ClaimDefaults{SubPath: spec.SubPath, Owner: spec.Owner, Mode: spec.Mode})
	err = cmp.Or(volume.CheckName("volume", claim.Volume), volume.CheckName("workload", claim.Workload), volume.CheckName("claim", claim.Name), err,
		backend.CheckText("an SELinux label", spec.SELinuxLabel), backend.CheckText("a mount option", claim.MountOptions...), backend.CheckLabels(claim.Labels))
	if err != nil {
		return nil, err
	}
	spec.SubPath, spec.Owner, spec.Mode, spec.FSGroup = view.SubPath, view.Owner, view.Mode, backend.CopyOf(spec.FSGroup)
	claim.Labels, claim.MountOptions, claim.Created = maps.Clone(claim.Labels), slices.Clone(claim.MountOptions), time.Now()
	switch claim.Until {
	case "", record.UntilReboot:
		claim.PID = 0
	case record.UntilExit:
		var alive bool
		if claim.Started, alive = processStart(claim.PID); !alive {
			return nil, volume.Errorf(volume.ErrInvalid, "there is no process %d to tie the claim to", claim.PID)
		}
	default:
		return nil, volume.Errorf(volume.ErrInvalid, "unknown claim lifetime %q: use %q, %q or none", claim.Until, record.UntilReboot, record.UntilExit)
	}
	target := claim.Path
	if claim.Target = target != ""; !claim.Target {
		return &claim, nil
	}
	if !filepath.IsAbs(target) || len(target) > backend.MaxPath || backend.CheckText("", target) != nil {
		return nil, volume.Errorf(volume.ErrInvalid, "the target %.200q is not a usable absolute path", target)
	}
	if claim.Path, claim.Made, err = mountpoint.Resolve(target); err != nil || !mountpoint.Within(claim.Path, l.Store.Root.Path) {
		return &claim, err
	}
	// The fake of package managertest cannot mount, and puts a link at a claim's path.
	parent, _, _ := mountpoint.Resolve(filepath.Dir(filepath.Clean(target)))
	claim.Path, claim.Made = filepath.Join(parent, filepath.Base(target)), ""
	if taken, _ := l.Store.Local.Get(ctx, record.Paths+claim.Path); taken == nil || mountpoint.Within(claim.Path, l.Store.Root.Path) {
		err = volume.Errorf(volume.ErrInvalid, "the target %q is inside Berth's root: choose another, or none", target)
	}
	return &claim, err
}

// complete fills in what the claim takes from its volume.
func (b binding) complete(ctx context.Context) error {
	r, claim, spec := &b.State.Volume, b.claim, &b.claim.Spec
	spec.ReadOnly = spec.ReadOnly || r.Access.ReadOnly()
	if spec.SubPath = cmp.Or(spec.SubPath, r.Defaults.SubPath); spec.SubPath == "." { // asks for the root, whatever the default
		spec.SubPath = ""
	}
	spec.Owner, spec.Mode = cmp.Or(spec.Owner, r.Defaults.Owner), cmp.Or(spec.Mode, r.Defaults.Mode)
	if r.Block && spec.SubPath != "" {
		return volume.Errorf(volume.ErrInvalid, "a raw block volume has no sub-paths")
	} else if r.Block && (spec.NoExec || spec.NoSuid || spec.NoDev || len(claim.MountOptions) > 0) {
		return volume.Errorf(volume.ErrInvalid, "a raw block volume takes no noexec, nosuid or nodev, and no mount options")
	}
	if !claim.Target {
		claim.Path, claim.Made = b.Store.Root.WorkloadPath(claim.Workload, r.Plugin, claim.Name), b.Store.Root.WorkloadDir(claim.Workload)
	}
	if len(claim.MountOptions) == 0 {
		return nil
	}
	p, err := b.Set.Plugin(r.Plugin)
	if err != nil || p.Prepare == nil {
		return err
	}
	asked := volume.PrepareRequest{Name: r.Name, Spec: r.Spec}
	asked.Spec.MountOptions = claim.MountOptions
	prepared, err := p.Prepare(ctx, asked)
	claim.MountOptions = prepared.MountOptions
	return err
}

// sameClaim reports whether a request asks for the claim that exists.
func sameClaim(have, want *record.Claim) bool {
	if have.Guessed {
		return have.Path == want.Path && have.Spec.ReadOnly == want.Spec.ReadOnly && have.Spec.SubPath == want.Spec.SubPath
	}
	return have.Path == want.Path && reflect.DeepEqual(have.Spec, want.Spec) && maps.Equal(have.Labels, want.Labels) &&
		slices.Equal(have.MountOptions, want.MountOptions) && have.Until == want.Until && have.PID == want.PID && have.Started == want.Started
}

// checkNeighbours refuses a new claim that the volume's other claims rule out.
func (b binding) checkNeighbours(ctx context.Context) error {
	n, want := b.State, b.claim.Spec
	oneWriter := !want.ReadOnly && n.Volume.Access == volume.SingleNodeSingleWriter
	switch {
	case !n.Claimed():
		return nil
	case want.SELinuxLabel != n.Label:
		return volume.Errorf(volume.ErrConflict, "it is mounted with the SELinux label %q, and all of its claims must share one", n.Label)
	case len(b.claim.MountOptions) > 0 && !slices.Equal(b.claim.MountOptions, n.Volume.MountOptions):
		return volume.Errorf(volume.ErrConflict, "it is mounted with other mount options, and all of its claims must share them: give the same, or none")
	case n.ReadOnly && !want.ReadOnly:
		return volume.Errorf(volume.ErrConflict, "this node has it read-only: release its readers here before a writer claims it")
	case !oneWriter && want.FSGroup == nil:
		return nil
	}
	for _, other := range slices.Concat(n.Live.Sorted(), n.Released.Sorted()) {
		if oneWriter && !other.Spec.ReadOnly && other.Workload != b.claim.Workload {
			return volume.Errorf(volume.ErrConflict, "workload %s writes to it, and its access mode is %s: unmount it there first, or mount it read-only",
				other.Workload, n.Volume.Access)
		}
		if want.FSGroup != nil && other.Spec.FSGroup != nil && other.Key() != b.claim.Key() && *want.FSGroup != *other.Spec.FSGroup {
			return volume.Errorf(volume.ErrConflict, "workload %s uses it with fsGroup %d, and all of its claims must share one", other.Workload, *other.Spec.FSGroup)
		}
	}
	if oneWriter && n.Writer != "" && n.Writer != b.claim.Workload {
		return b.checkWriterGone(ctx)
	}
	return nil
}

// checkWriterGone looks for what a released writer may have kept, such as a container's
// copy of its mount. With no reader, unmounting the volume would be the proof.
func (b binding) checkWriterGone(ctx context.Context) error {
	n := b.State
	if n.Volume.Block {
		return volume.Errorf(volume.ErrConflict, "workload %s may still have its device open, which shows only once the volume is released: unmount its readers first", n.Writer)
	}
	c, err := b.climber()
	if err != nil || c.plugin.Holders == nil || n.Global.Path == "" {
		return err
	}
	found, err := c.plugin.Holders(ctx, volume.HoldersRequest{Volume: n.Volume.Volume, Device: n.TopDevice(), Global: n.Global, Writers: true})
	if err != nil || len(found.Holders) == 0 {
		return err
	}
	return volume.Errorf(volume.ErrConflict, "workload %s may still write to it: %s; stop that, or unmount the volume's readers first", n.Writer, describeHolders(found.Holders))
}

// checkPath refuses a claim whose path is another's. A claim that is not mounted,
// as after a reboot, is known only to the records.
func (b binding) checkPath(ctx context.Context) error {
	claim := b.claim
	taken := func(path, key string) error {
		return volume.Errorf(volume.ErrConflict, "%q belongs to workload %s's claim of volume %s, and claims cannot share or nest paths: choose another target or claim name",
			path, record.Part(key, 2), record.Part(key, 1))
	}
	// Paths under the root do not nest, so only a target has parents to check.
	for path := claim.Path; path != "/" && (claim.Target || path == claim.Path); path = filepath.Dir(path) {
		if key, err := store.Read[string](ctx, b.Store.Local, record.Paths+path); err != nil {
			return err
		} else if key != nil && *key != claim.Key() {
			return taken(path, *key)
		}
	}
	if claim.Target {
		if below, _, err := store.ReadAll[string](ctx, b.Store.Local, record.Paths+claim.Path+"/"); err != nil {
			return err
		} else if below = slices.DeleteFunc(below, func(key *string) bool { return *key == claim.Key() }); len(below) > 0 {
			return taken(claim.Path, *below[0])
		}
	}
	err := mountpoint.CheckFree(claim.Path, b.State.Volume.Block)
	if err != nil && claim.Spec.SubPath != "" && mountpoint.CheckFree(claim.Path, true) == nil {
		return nil // the sub-path may be a file
	}
	return err
}

// reservations has the targets of the claims that are being set up. Claims of two
// volumes share no lock, and neither is on record when the other's path is checked.
type reservations struct {
	mu    sync.Mutex
	paths []string
}

func (r *reservations) take(path string) (release func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range r.paths {
		if mountpoint.Within(path, other) || mountpoint.Within(other, path) {
			return nil, volume.Errorf(volume.ErrConflict, "another claim is being set up at %q, and claims cannot share or nest paths: choose another target", other)
		}
	}
	r.paths = append(r.paths, path)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.paths = slices.DeleteFunc(r.paths, func(other string) bool { return other == path })
	}, nil
}
