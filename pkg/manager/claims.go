package manager

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/volume"
)

// SetUp claims a volume for a workload and mounts it, first attaching and
// formatting the volume if need be. The same claim again verifies its mount;
// the same claim with other options is [volume.ErrConflict]. If SetUp fails,
// it leaves no new claim.
//
// Every claim on a volume with a reader-only access mode is read-only.
func (m *Manager) SetUp(ctx context.Context, request SetUpRequest) (volume.Mount, error) {
	asked, invalid := m.checkClaim(ctx, request)
	mount, warnings, err := call(ctx, m, "SetUp", asked.Claim.Volume, "", func(ctx context.Context) (volume.Mount, error) {
		if invalid != nil {
			return volume.Mount{}, invalid
		}
		applied, err := m.ladder.Apply(ctx, asked.Claim.Volume, nil, []ladder.SetUpRequest{asked})
		if err != nil {
			return volume.Mount{}, err
		}
		return applied.Outcomes[0].Mount, applied.Outcomes[0].Err
	})
	mount.Warning = strings.Join(warnings, "; ")
	return mount, err
}

// checkClaim checks what can be checked of a request without its volume.
func (m *Manager) checkClaim(ctx context.Context, request SetUpRequest) (asked ladder.SetUpRequest, err error) {
	inline, scratch := request.Inline, request.Scratch
	if scratch != nil && request.Volume == "" && request.Name != "" {
		// The digest keeps apart the nodes of a cluster, and names that were cut short.
		digest := sha256.Sum256([]byte(m.store.Self.Root + "/" + request.Workload + "/" + request.Name))
		request.Volume = cmp.Or(scratch.Name, fmt.Sprintf("%.100s.%.100s.%x", request.Workload, request.Name, digest[:4]))
	}
	asked = ladder.SetUpRequest{Takeover: ownership.Takeover{Allowed: request.TakeOver, Force: request.Force, Failover: true}, Claim: record.Claim{
		Volume: request.Volume, Workload: request.Workload, Name: cmp.Or(request.Name, request.Volume), Path: request.Target,
		Spec: request.MountSpec, MountOptions: request.MountOptions, Labels: request.Labels, Until: string(request.Until), PID: request.PID,
	}}
	switch {
	case inline != nil && (inline.Own || inline.DryRun || scratch != nil || inline.Name != "" && inline.Name != request.Volume):
		return asked, volume.Errorf(volume.ErrInvalid, "an inline volume takes its name from the claim, and cannot be owned, scratch or a dry run")
	case inline != nil && inline.Policy != Policy{Failover: inline.Failover}:
		return asked, volume.Errorf(volume.ErrInvalid, "an inline volume's record goes with its last claim, so it takes no policy but failover: import it instead")
	case scratch != nil && (scratch.Adopt || scratch.CheckBackend || scratch.FromImage != nil || scratch.Policy != Policy{} || scratch.Name != "" && scratch.Name != request.Volume):
		return asked, volume.Errorf(volume.ErrInvalid, "a scratch volume takes its name from the claim, and has no policy, no image and no adoption")
	case inline != nil:
		err = backend.Normalize(new(inline.toOps(true).Request))
		asked.Record = func(ctx context.Context, v *ladder.Volume) (*record.Volume, error) {
			result, err := ops.Import(ctx, v, inline.toOps(true))
			return &result.Volume, err
		}
	case scratch != nil:
		err = backend.Normalize(new(scratch.toOps().Request))
		asked.Record = func(ctx context.Context, v *ladder.Volume) (*record.Volume, error) {
			return m.ops.Scratch(ctx, v, scratch.toOps())
		}
	}
	claim, claimErr := m.ladder.CheckClaim(ctx, asked.Claim)
	if claimErr == nil {
		asked.Claim = *claim
	}
	return asked, cmp.Or(claimErr, err)
}

// TearDown releases a workload's claims, and detaches each volume whose last
// claim went. No such claim is a success.
//
// Once it succeeds, nothing is mounted at the claims' paths. A volume that the
// kernel or the backend still holds is listed in the result, and a later call,
// Recover or Run finishes its release. If a claim's own path is busy, TearDown
// fails with [volume.ErrInUse], and the claim is finished in the same way.
func (m *Manager) TearDown(ctx context.Context, request TearDownRequest) (ReleaseResult, error) {
	done := m.observe.Begin(volume.EventOperation, "TearDown", "", request.Volume)
	names, err := m.volumesOf(ctx, request)
	if err != nil {
		return ReleaseResult{}, done(err)
	}
	result, err := m.releaseAll(ctx, names, request.Wait, func(ctx context.Context, v *ladder.Volume) (ladder.Released, error) {
		return v.TearDown(ctx, request.Workload, request.Name)
	})
	if err == nil && result.Released == 0 { // this may be the retry of a call that crashed
		m.ladder.SweepWorkload(ctx, m.store.Root.WorkloadDir(request.Workload))
	}
	return result, done(err)
}

func (m *Manager) volumesOf(ctx context.Context, request TearDownRequest) ([]string, error) {
	err := volume.CheckName("workload", request.Workload)
	if request.Name != "" {
		err = cmp.Or(err, volume.CheckName("claim", request.Name))
	}
	if request.Volume != "" || err != nil {
		return []string{request.Volume}, cmp.Or(err, volume.CheckName("volume", request.Volume))
	}
	return m.store.Local.Parts(ctx, record.Workloads+request.Workload+"/", 2)
}

// Drain releases every claim on this node, as [Manager.TearDown] does. It does
// not keep new claims from being made.
func (m *Manager) Drain(ctx context.Context, request DrainRequest) (ReleaseResult, error) {
	done := m.observe.Begin(volume.EventOperation, "Drain", "", "")
	names, err := m.store.Local.Parts(ctx, record.Nodes, 1)
	if err != nil {
		return ReleaseResult{}, done(err)
	}
	var unmounted atomic.Int64
	result, err := m.releaseAll(ctx, names, request.Wait, func(ctx context.Context, v *ladder.Volume) (ladder.Released, error) {
		if !request.KeepClaims {
			return v.TearDown(ctx, "", "")
		}
		wasUp := v.State.Top > record.Ground
		err := v.Suspend(ctx)
		if wasUp && err == nil {
			unmounted.Add(1)
		}
		return ladder.Released{}, err
	})
	if result.Unmounted = int(unmounted.Load()); !request.KeepClaims {
		m.ladder.Members.Withdraw(ctx)
	}
	return result, done(err)
}

// releaseAll runs release on each volume. With wait it does so until nothing is
// left, for the kernel does not say when it lets go.
func (m *Manager) releaseAll(ctx context.Context, names []string, wait bool, release func(context.Context, *ladder.Volume) (ladder.Released, error)) (total ReleaseResult, err error) {
	type outcome struct {
		ladder.Released
		err error
	}
	for i, o := range sched.Map(m.ladder.Workers, names, func(name string) (o outcome) {
		o.Released, o.err = ladder.With(ctx, m.ladder, name, release)
		for poll := m.ladder.Workers.Poller(); wait && !errors.Is(o.err, ladder.ErrClosed) && (o.Held != nil || errs.IsAny(o.err, volume.ErrInUse, volume.ErrUnavailable)) && poll(ctx); {
			result, err := ladder.With(ctx, m.ladder, name, release)
			if o.Claims += result.Claims; ctx.Err() == nil {
				o.Held, o.err = result.Held, err
			}
		}
		return o
	}) {
		if total.Released, total.Releasing = total.Released+o.Claims, addProblem(total.Releasing, names[i], o.Held); wait && o.Held != nil {
			o.err = volume.Errorf(volume.ErrInUse, "gave up waiting for its release: %v", o.Held)
		}
		err = errors.Join(err, about(names[i], o.err))
	}
	return total, err
}
