// Package agent keeps a manager running, and serves it on sockets.
package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/internal/unixsock"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/api"
	"github.com/berth-volumes/berth/pkg/server/csi"
	"github.com/berth-volumes/berth/pkg/server/docker"
	"github.com/berth-volumes/berth/pkg/server/nomad"
	"github.com/berth-volumes/berth/pkg/volume"
)

const reloadTimeout = 30 * time.Second

// Config is the argument of [Run].
type Config struct {
	// Manager must have a Log. Run sets its Observe and NoWait.
	Manager manager.Config
	Secrets nomad.SecretStore
	// Socket is the path at which commands look for the agent.
	Socket string
	Serve  Serve
	// Version is the program's.
	Version string
	// ReadyTimeout is the longest that recovery delays readiness.
	ReadyTimeout time.Duration
	Clock        clock.Clock
	// Reload is called for each signal on Hangups. It reads the configuration
	// again and hands it to apply, which changes nothing if it fails.
	Reload  func(apply func(manager.ReconfigureRequest, Serve) error) error
	Hangups <-chan os.Signal
}

type agent struct {
	Config
	log     *slog.Logger
	manager *manager.Manager
	doors   *doors
	ready   atomic.Bool

	recovering    atomic.Int32
	recovered     chan struct{}
	recoveredOnce sync.Once

	// reloaded is 1 unless the last reload failed.
	reloaded prometheus.Gauge
}

// Run serves until ctx ends, which is not an error. It leaves every mount in place.
func Run(ctx context.Context, config Config) error {
	a := &agent{Config: config, log: config.Manager.Log, recovered: make(chan struct{})}
	registry := prometheus.NewRegistry()
	work := newWorkMetrics(registry)
	a.Manager.Observe = func(event volume.Event) {
		work.observe(event)
		trace(a.log, event)
		a.noteRecovery(event)
	}
	if err := a.open(ctx); err != nil || a.manager == nil {
		return err
	}

	failed := make(chan error, 1)
	fail := func(err error) {
		select {
		case failed <- err:
		default:
		}
	}
	// Background work goes on while the last requests finish.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	a.doors = &doors{root: &socket{path: a.Socket, log: a.log}, handler: a.routes(registry), plugins: docker.New(a.manager), log: a.log, failed: fail}
	a.doors.driver = func() *grpc.Server { return csi.New(a.manager, csi.Config{Version: a.Version}) }
	err := a.doors.change(ctx, a.Serve, func() error { return nil })
	if err == nil {
		go func() { fail(a.manager.Run(background)) }()
		go a.announce(ctx)
		err = a.wait(ctx, failed)
		a.notify(daemon.SdNotifyStopping)
		a.log.Info("stopping; every mount stays in place")
	}
	a.doors.close()
	stop()
	return errors.Join(err, a.manager.Close())
}

// wait reloads on request, until the agent must stop.
func (a *agent) wait(ctx context.Context, failed <-chan error) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failed:
			return err
		case <-a.Hangups:
			a.reload(ctx)
		}
	}
}

// noteRecovery closes a.recovered the first time that no recovery is left
// running. The manager's Run begins with one, and a client may start others.
func (a *agent) noteRecovery(event volume.Event) {
	switch {
	case event.Kind != volume.EventOperation || event.Name != "Recover":
	case !event.Done:
		a.recovering.Add(1)
	case a.recovering.Add(-1) == 0:
		a.recoveredOnce.Do(func() { close(a.recovered) })
	}
}

// announce reports readiness once recovery has had its chance.
func (a *agent) announce(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-a.recovered:
	case <-a.Clock.After(a.ReadyTimeout):
		a.log.Warn("recovery goes on in the background: 'berth ls' shows what it waits for")
	}
	if ctx.Err() == nil {
		a.ready.Store(true)
		a.log.Info("ready", "node", a.manager.Node())
		a.notify(daemon.SdNotifyReady)
	}
}

// open waits for a command that has the root, but not for another agent. It
// leaves a.manager nil if ctx ends first.
func (a *agent) open(ctx context.Context) (err error) {
	a.Manager.NoWait = true
	waiting := sync.OnceFunc(func() { a.log.Info("waiting for the process that has the root", "root", a.Manager.Root) })
	a.manager, err = backoff.Retry(ctx, func() (*manager.Manager, error) {
		m, err := manager.Open(ctx, a.Manager)
		switch {
		case !errors.Is(err, volume.ErrInUse):
			return m, backoff.Permanent(err)
		case unixsock.Probe(ctx, a.Socket) == nil:
			return nil, backoff.Permanent(volume.Errorf(volume.ErrInUse, "an agent already serves %s: stop it first, or use another --root", a.Manager.Root))
		}
		waiting()
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)), backoff.WithMaxElapsedTime(0))
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (a *agent) routes(registry *prometheus.Registry) http.Handler {
	a.reloaded = prometheus.NewGauge(prometheus.GaugeOpts{Name: "berth_config_reload_successful", Help: "0 if the last reload was refused."})
	a.reloaded.Set(1)
	registry.MustRegister(a.reloaded, collector{a.manager}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle(api.Prefix, api.New(a.manager))
	mux.Handle(nomad.Prefix, nomad.New(a.manager, nomad.Config{Secrets: a.Secrets, Log: a.log}))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn), MaxRequestsInFlight: 8,
	}))
	mux.HandleFunc("GET /healthz", a.serveHealth)
	return mux
}

func (a *agent) reload(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	err := a.Reload(func(request manager.ReconfigureRequest, serve Serve) error {
		return a.doors.change(ctx, serve, func() error { return a.manager.Reconfigure(ctx, request) })
	})
	a.reloaded.Set(float64(oneIf(err == nil)))
	if err != nil {
		a.log.Error("kept the old configuration", "error", advice.Text(err))
		a.notify("STATUS=Kept the old configuration: " + strings.ReplaceAll(advice.Text(err), "\n", " "))
		return
	}
	a.log.Info("reloaded the configuration")
	a.notify("STATUS=Reloaded the configuration")
}

// notify tells systemd, if it is listening.
func (a *agent) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		a.log.Warn("cannot notify systemd", "error", err)
	}
}
