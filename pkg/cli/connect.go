package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/internal/filelock"
	"github.com/berth-volumes/berth/pkg/internal/unixsock"
	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

// service is what commands work on: a manager of their own, or an agent's.
type service interface {
	Provision(context.Context, manager.ProvisionRequest) (manager.Volume, error)
	Import(context.Context, manager.ImportRequest) (manager.Volume, error)
	SetUp(context.Context, manager.SetUpRequest) (volume.Mount, error)
	TearDown(context.Context, manager.TearDownRequest) (manager.ReleaseResult, error)
	Drain(context.Context, manager.DrainRequest) (manager.ReleaseResult, error)
	Delete(context.Context, manager.DeleteRequest) (manager.DeleteResult, error)
	Forget(context.Context, manager.ForgetRequest) (manager.ForgetResult, error)
	Wipe(context.Context, manager.WipeRequest) (manager.Volume, error)
	Repair(context.Context, manager.RepairRequest) (manager.RepairResult, error)
	Expand(context.Context, manager.ExpandRequest) (manager.Volume, error)
	Update(context.Context, manager.UpdateRequest) (manager.Volume, error)
	Cancel(context.Context, manager.CancelRequest) (manager.CancelResult, error)
	Detach(context.Context, manager.DetachRequest) (manager.Volume, error)
	CreateSnapshot(context.Context, manager.CreateSnapshotRequest) (manager.Snapshot, error)
	DeleteSnapshot(context.Context, manager.DeleteSnapshotRequest) (manager.DeleteResult, error)
	ListSnapshots(context.Context, manager.ListSnapshotsRequest) (manager.ListSnapshotsResult, error)
	Get(context.Context, manager.GetRequest) (manager.Volume, error)
	List(context.Context, manager.ListRequest) (manager.ListResult, error)
	ListClaims(context.Context, manager.ListClaimsRequest) (manager.ListClaimsResult, error)
	Discover(context.Context, manager.DiscoverRequest) (manager.DiscoverResult, error)
	Capacity(context.Context, manager.CapacityRequest) (manager.CapacityResult, error)
	ListPlugins(context.Context, manager.ListPluginsRequest) (manager.ListPluginsResult, error)
	Health(context.Context, manager.HealthRequest) (manager.HealthResult, error)
	Recover(context.Context, manager.RecoverRequest) (manager.RecoverResult, error)
	Rename(context.Context, manager.RenameRequest) (manager.Volume, error)
	Undelete(context.Context, manager.UndeleteRequest) (manager.Volume, error)
	Rollback(context.Context, manager.RollbackRequest) (manager.Volume, error)
	Move(context.Context, manager.MoveRequest) (manager.Volume, error)
	Export(context.Context, manager.ExportRequest) sparse.Image
	CreateSnapshots(context.Context, manager.CreateSnapshotsRequest) (manager.CreateSnapshotsResult, error)
	Events(context.Context, manager.EventsRequest) iter.Seq2[manager.Event, error]
	ListNodes(context.Context, manager.ListNodesRequest) (manager.ListNodesResult, error)
	DetachAll(context.Context, manager.DetachAllRequest) (manager.DetachAllResult, error)
	RemoveNode(context.Context, manager.RemoveNodeRequest) (manager.RemoveNodeResult, error)
	Node() string
	Close() error
}

// app gives a command its turn on the root, within the time that the user allows.
type app struct {
	settings *settings
	out      *console
	clock    clock.WithTicker
	timeout  time.Duration
	// parsed says that the arguments were well formed.
	parsed bool
}

// socketPath is where the root's agent listens.
func (s *settings) socketPath() string { return filepath.Join(s.root, wire.Socket) }

// call makes one request, and words the remedies in its result as commands. If
// watched names a volume, a terminal shows its progress.
func call[Req, Res any](ctx context.Context, a *app, watched string, method func(service, context.Context, Req) (Res, error), req Req) (res Res, err error) {
	err = a.useFor(ctx, watched, func(ctx context.Context, s service) (err error) {
		defer a.out.showProgress(ctx, s, watched)()
		res, err = method(s, ctx, req)
		return err
	})
	wordRemedies(&res)
	return res, err
}

// use runs work on the agent, or else on the root itself, which is locked
// meanwhile: print afterwards, so that a slow reader holds up nobody. The work's
// warnings go to standard error.
func (a *app) use(ctx context.Context, work func(context.Context, service) error) error {
	return a.useFor(ctx, "", work)
}

// useFor is [app.use] for work whose warnings are about the named volume.
func (a *app) useFor(ctx context.Context, name string, work func(context.Context, service) error) error {
	var warnings wire.Warnings
	defer func() {
		for _, text := range warnings.All() {
			a.out.warn("warning: %s", advice.About(name, text))
		}
	}()
	ctx = manager.WithCaller(ctx, "cli", unixsock.User(os.Getuid(), os.Getpid()))
	return a.bounded(volume.WithWarnings(ctx, warnings.Add), func(ctx context.Context) error {
		s, err := a.awaitTurn(ctx)
		if err != nil {
			return err
		}
		return cmp.Or(work(ctx, s), s.Close())
	})
}

// untilSignal returns a context that ends at the first signal to stop. A second one kills the process.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// bounded runs work until --timeout or a signal to stop.
func (a *app) bounded(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	if a.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.timeout)
		defer cancel()
	}
	err := work(ctx)
	// By the clock, for an agent may notice the deadline first.
	switch deadline, ok := ctx.Deadline(); {
	case err == nil:
		return nil
	case ok && !time.Now().Before(deadline):
		return reword(err, context.DeadlineExceeded, fmt.Sprint("timed out after ", a.timeout))
	case ctx.Err() != nil:
		return reword(err, context.Canceled, "interrupted")
	}
	return err
}

// reword puts a context's error in the user's terms.
func reword(err, jargon error, plain string) error {
	text := strings.ReplaceAll(advice.Text(err), jargon.Error(), plain)
	if !strings.Contains(text, plain) {
		text = plain + ": " + text
	}
	return errors.New(text)
}

// silentWait is how long a command waits for the root before it says so.
const silentWait = 2 * time.Second

// awaitTurn connects once the root is free or has an agent.
func (a *app) awaitTurn(ctx context.Context) (service, error) {
	start := a.clock.Now()
	holder := func() string {
		return cmp.Or(filelock.Holder(filepath.Join(a.settings.root, "lock")), "another process")
	}
	announce := sync.OnceFunc(func() { a.out.warn("waiting for %s, which has %s and serves no API there", holder(), a.settings.root) })
	pauses := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Millisecond, Multiplier: 2, MaxInterval: 50 * time.Millisecond, RandomizationFactor: 0.5}
	busy := false
	s, err := backoff.Retry(ctx, func() (service, error) {
		s, err := a.settings.connect(ctx)
		if busy = errors.Is(err, volume.ErrInUse); !busy {
			return s, backoff.Permanent(err)
		}
		if a.clock.Since(start) >= silentWait {
			announce()
		}
		return nil, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	if busy {
		return nil, fmt.Errorf("%w while %s had %s: try again, or run 'berth agent' so that commands need not take turns", ctx.Err(), holder(), a.settings.root)
	}
	return s, err
}

// connect does not wait: it returns ErrInUse if another command has the root.
func (s *settings) connect(ctx context.Context) (service, error) {
	switch agent, err := s.dialAgent(ctx); {
	case err == nil:
		return agent, nil
	case !errors.Is(err, client.ErrNoAgent):
		return nil, err
	}
	_, c, done, err := s.managerConfig()
	if err != nil {
		return nil, err
	}
	c.NoWait = true
	m, err := manager.Open(ctx, c)
	if err != nil {
		done()
		return nil, notTheCall{err}
	}
	return ownManager{m, done}, nil
}

func (s *settings) dialAgent(ctx context.Context) (*client.Client, error) {
	return client.Open(ctx, client.Config{Address: s.socketPath()})
}

type ownManager struct {
	*manager.Manager
	done func()
}

func (m ownManager) Close() error {
	defer m.done()
	return m.Manager.Close()
}

// alone runs work that needs the root to itself.
func (a *app) alone(ctx context.Context, work func(context.Context, manager.Config) error) error {
	return a.bounded(ctx, func(ctx context.Context) error {
		if agent, err := a.settings.dialAgent(ctx); err == nil {
			_ = agent.Close()
			return fmt.Errorf("an agent has %s: stop it first, which disturbs no mount", a.settings.root)
		}
		if err := a.settings.configured(func(c manager.Config) error { return work(ctx, c) }); err != nil {
			return notTheCall{err}
		}
		return nil
	})
}
