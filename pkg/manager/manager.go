// Package manager gives a node agent its volumes. It drives the plugins, locks each
// volume, records every step before taking it, and recovers after a crash or a
// reboot. It makes no mounts itself.
//
// An agent calls [Open] on a root directory and keeps [Manager.Run] going. It makes
// volumes with [Manager.Provision], says which ones each workload should have with
// [Manager.Sync], and follows their state with [Manager.Watch]. One workload's use of
// a volume is a claim: a volume is attached for its first, and detached after its
// last. Package managertest tests such an agent.
//
// Every method is safe for concurrent use and may be repeated. A call whose
// context ends returns at once; its volume stays locked until the plugin's call
// has ended and what it began is undone. Errors match the classes of package
// volume, and [volume.Remedies] gives their way out. A plugin that panics fails
// only its call.
//
// The first release of Berth can open a root or a cluster until that stores something
// new to it: a volume's labels, policy or layer, a scratch volume, a claim's NoExec,
// NoSuid, NoDev or MountOptions, or a snapshot's parameters. Rollback, Move, Provision
// from an image and an Export that clones each make a scratch volume.
package manager

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Manager owns one root and the volumes recorded there.
type Manager struct {
	store   *store.Store
	ladder  *ladder.Ladder
	ops     *ops.Runner
	view    viewer
	watch   *watchHub
	observe store.Observer
	close   func() error
}

// Open takes the root for this process and opens its state. It touches no
// backend, and restores nothing until [Manager.Recover] or [Manager.Run].
//
// If the state file of a root that has been used is missing, damaged or older than
// the root, or if the root was moved or copied, Open fails with
// [volume.ErrNeedsRepair]; see [Rebuild].
func Open(ctx context.Context, config Config) (*Manager, error) {
	return start(ctx, config, func(m *Manager) error {
		if err := m.store.Open(ctx, config.Node); err != nil {
			return err
		}
		return m.store.CheckMembership(ctx)
	})
}

// start locks the root, has load open the state, and starts the plugins.
func start(ctx context.Context, config Config, load func(*Manager) error) (*Manager, error) {
	config = config.withDefaults()
	observe := store.NewObserver(ctx, config.Observe)
	set, err := ReconfigureRequest{config.Plugins, config.Classes, config.DefaultClass}.set(config.Log, observe)
	if err != nil {
		return nil, err
	}
	layers, err := backend.NewLayers(config.Layers, config.Log, observe)
	if err != nil {
		return nil, err
	}
	if config.BootID == "" {
		id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
		if config.BootID = strings.TrimSpace(string(id)); err != nil {
			return nil, volume.Errorf(volume.ErrUnsupported, "cannot tell one boot from the next: %w: mount /proc", err)
		}
	}
	root, err := rootdir.Lock(ctx, config.Root, !config.NoWait)
	if err != nil {
		return nil, err
	}
	workers := sched.NewWorkers(clock.RealClock{})
	m := &Manager{store: store.New(root, config.Cluster, workers, observe), observe: observe}
	m.ladder = ladder.New(m.store, workers, config.BootID, config.Log)
	m.ladder.Layers, m.ladder.Secrets = layers, config.Secrets
	m.ops = ops.NewRunner(m.ladder)
	m.view = viewer{m.ops}
	m.watch = newWatchHub(m.view)
	m.ladder.Plugins.Host = func(plugin string) (volume.Host, error) {
		dir, err := root.MakePluginDir(plugin)
		return volume.Host{Node: m.Node(), Dir: dir, Log: config.Log.With("plugin", plugin), Secrets: config.Secrets, Observe: func(event volume.Event) {
			event.Plugin = plugin
			config.Observe(event)
		}}, err
	}
	m.close = sync.OnceValue(func() error {
		const grace = 3 * time.Second // in which cancelled calls undo their work
		return workers.Close(grace, func() error { return errors.Join(m.ladder.Plugins.Install(&backend.Set{}), m.store.Close()) })
	})
	if err = load(m); err == nil {
		err = m.ladder.Plugins.Install(set)
	}
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// Node returns this node's name.
func (m *Manager) Node() string { return m.store.Self.Node }

// Root returns the absolute path of the root.
func (m *Manager) Root() string { return m.store.Root.Path }

// Close cancels the calls under way and gives up the root. It leaves every
// mount in place. If a plugin's call does not end within a few seconds, Close
// returns, and the root stays locked until that call or the process ends.
func (m *Manager) Close() error { return m.close() }

// Reconfigure replaces the plugins and classes; if it fails, nothing changes. It
// refuses to drop a plugin that has a volume on this node. Calls under way finish
// with the old plugins, which are then closed.
func (m *Manager) Reconfigure(ctx context.Context, request ReconfigureRequest) error {
	next, err := request.set(m.ladder.Log, m.observe)
	if err != nil {
		return err
	}
	installed := make(chan error, 1)
	if !m.ladder.Workers.Go(func() { installed <- m.ladder.Reconfigure(ctx, next) }) {
		return ladder.ErrClosed
	}
	return <-installed
}

// call runs work as one observed operation on a volume, and collects its warnings.
func call[T any](ctx context.Context, m *Manager, operation, name, detail string, work func(context.Context) (T, error)) (result T, warnings []string, err error) {
	done := m.observe.Begin(volume.EventOperation, operation, "", name)
	if err := volume.CheckName("volume", name); err != nil {
		return result, nil, done(err)
	}
	var mu sync.Mutex
	var heard []string
	result, err = work(volume.WithWarnings(ctx, func(text string) {
		mu.Lock()
		defer mu.Unlock()
		if !slices.Contains(heard, text) {
			heard = append(heard, text)
			m.ladder.Log.Warn(text, "volume", name)
			volume.Warn(ctx, text)
		}
	}))
	if operation != "SetUp" { // the ladder notes the claims, by whatever call they come and go
		m.store.History.Add(ctx, name, operation, detail, err)
	}
	mu.Lock()
	defer mu.Unlock()
	return result, slices.Clone(heard), done(about(name, err))
}

func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("volume %s: %w", name, err)
}
