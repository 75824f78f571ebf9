// Package manager moves volumes up and down the ladder of package volume. It
// keeps the claims, locks each volume, records every step before taking it, and
// recovers after a crash or a reboot. It makes no mounts itself.
//
// Every method is safe for concurrent use and may be repeated. A call whose
// context ends returns at once; its volume stays locked until the plugin's call
// has ended and what it began is undone. Errors match the classes of package
// volume.
package manager

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/manager/internal/statefile"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Manager owns one root and the volumes recorded there.
type Manager struct {
	root    *rootdir.Dir
	self    record.Actor
	boot    string
	log     *slog.Logger
	secrets volume.SecretResolver
	hook    func(volume.Event)

	state   *statefile.File
	catalog *catalog
	cluster Cluster // nil on a single node

	setup      atomic.Pointer[setup]
	setupMutex sync.Mutex      // one Reconfigure at a time
	started    []volume.Plugin // every plugin that had Init; guarded by setupMutex

	mu    sync.Mutex
	slots map[string]*slot
	// closing ends every call, and closed the undoing that follows.
	closing, closed       context.Context
	beginClose, markClose context.CancelFunc
	workers               sync.WaitGroup
	closeOnce             sync.Once

	admission sync.Mutex // makes counting and taking a place under a volume limit one step
	queries   singleflight.Group
	retries   retries
	uses      usesPublisher
}

// closeGrace is how long Close lets cancelled calls undo their work.
const closeGrace = 3 * time.Second

// Open takes the root for this process and opens its state. It touches no
// backend, and restores nothing until [Manager.Recover] or [Manager.Run].
//
// If the state file of a root that has been used is missing or damaged, Open
// fails with [volume.ErrNeedsRepair]; see [Rebuild].
func Open(ctx context.Context, config Config) (*Manager, error) {
	return start(ctx, config, func(m *Manager) error {
		if err := m.openState(ctx, config); err != nil {
			return err
		}
		return m.checkMembership(ctx)
	})
}

// start locks the root, has load open the state, and starts the plugins.
func start(ctx context.Context, config Config, load func(*Manager) error) (*Manager, error) {
	next, err := newSetup(ReconfigureRequest{config.Plugins, config.Classes, config.DefaultClass})
	if err != nil {
		return nil, err
	}
	m := &Manager{
		boot: config.BootID, log: config.Log, secrets: config.Secrets, hook: config.Observe,
		cluster: config.Cluster, slots: map[string]*slot{},
	}
	if m.log == nil {
		m.log = slog.New(slog.DiscardHandler)
	}
	if m.secrets == nil {
		m.secrets = noSecrets
	}
	if m.hook == nil {
		m.hook = func(volume.Event) {}
	}
	if m.boot == "" {
		if m.boot, err = bootID(); err != nil {
			return nil, err
		}
	}
	if m.root, err = rootdir.Lock(ctx, config.Root, !config.NoWait); err != nil {
		return nil, err
	}
	m.closed, m.markClose = context.WithCancel(context.Background())
	m.closing, m.beginClose = context.WithCancel(m.closed)
	m.retries.wake = make(chan struct{}, 1)
	if err = load(m); err == nil {
		err = m.install(next)
	}
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// Node returns this node's name.
func (m *Manager) Node() string { return m.self.Node }

// Close cancels the calls under way and gives up the root. It leaves every
// mount in place. If a plugin's call does not end within a few seconds, Close
// returns, and the root stays locked until that call or the process ends.
func (m *Manager) Close() (err error) {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		m.beginClose()
		m.mu.Unlock()
		idle := make(chan struct{})
		go func() {
			m.workers.Wait()
			close(idle)
		}()
		select {
		case <-idle:
			m.markClose()
			err = m.shutDown()
		case <-time.After(closeGrace):
			m.markClose()
			go func() {
				<-idle
				_ = m.shutDown()
			}()
		}
	})
	return err
}

func (m *Manager) shutDown() error {
	m.setupMutex.Lock()
	defer m.setupMutex.Unlock()
	err := closePlugins(m.started)
	if m.state != nil {
		err = errors.Join(err, m.state.Close())
	}
	return errors.Join(err, m.root.Unlock())
}

var errClosed = volume.Errorf(volume.ErrUnavailable, "the manager is closed")

// spawn runs work in a goroutine that Close waits for.
func (m *Manager) spawn(work func()) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closing.Err() != nil {
		return errClosed
	}
	m.workers.Go(work)
	return nil
}

// observe reports the start of some work, and returns the function that
// reports its end and passes its error on.
func (m *Manager) observe(kind volume.EventKind, name, plugin, subject string) func(error) error {
	event := volume.Event{Kind: kind, Name: name, Plugin: plugin, Volume: subject}
	m.hook(event)
	began := time.Now()
	return func(err error) error {
		event.Done, event.Duration, event.Err = true, time.Since(began), err
		m.hook(event)
		return err
	}
}

func noSecrets(_ context.Context, ref string) (volume.Secret, error) {
	return nil, volume.Errorf(volume.ErrInvalid, "secret %q is needed, but no secret store is configured", ref)
}
