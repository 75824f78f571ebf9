// Package nomad serves a manager through the CSI volume and plugin routes of
// Nomad's HTTP API, for the volumes of every plugin.
package nomad

import (
	"cmp"
	"log/slog"
	"maps"
	"net/http"
	"slices"

	"github.com/moby/locker"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Prefix begins the path of every route.
const Prefix = "/v1/"

// namespace is the only Nomad namespace.
const namespace = "default"

// Config is an argument of [New].
type Config struct {
	// Secrets takes the secrets that arrive with a volume. The manager must
	// resolve references from the same store. Without it they are refused.
	Secrets SecretStore
	// Log defaults to discarding everything.
	Log *slog.Logger
}

type server struct {
	m       *manager.Manager
	secrets SecretStore
	log     *slog.Logger
	clock   clock.Clock
	// names makes the requests that may change a volume's secret take turns.
	names   *locker.Locker
	indexes indexes
}

// New returns Nomad's routes over m. The caller must see to authentication.
func New(m *manager.Manager, config Config) http.Handler {
	s := &server{m: m, secrets: config.Secrets, clock: clock.RealClock{}, names: locker.New(), log: cmp.Or(config.Log, slog.New(slog.DiscardHandler))}
	register, create, snapshot := s.write(s.register), s.write(s.create), s.write(s.createSnapshots)
	mux := http.NewServeMux()
	for path, route := range map[string]methods{
		"volumes":                {"GET": s.read(s.listVolumes), "PUT": register, "POST": register},
		"volume/csi/{id}":        {"GET": s.read(s.getVolume), "PUT": register, "POST": register, "DELETE": s.write(s.deregister)},
		"volume/csi/{id}/create": {"PUT": create, "POST": create},
		"volume/csi/{id}/delete": {"DELETE": s.write(s.delete)},
		"volume/csi/{id}/detach": {"DELETE": s.write(s.detach)},
		"volumes/external":       {"GET": s.read(s.listExternal)},
		"volumes/snapshot":       {"GET": s.read(s.listSnapshots), "PUT": snapshot, "POST": snapshot, "DELETE": s.write(s.deleteSnapshot)},
		"nodes":                  {"GET": s.read(s.listNodes)},
		"plugins":                {"GET": s.read(s.listPlugins)},
		"plugin/csi/{id}":        {"GET": s.read(s.getPlugin)},
	} {
		mux.Handle(Prefix+path, route)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fail(w, volume.Errorf(volume.ErrNotFound, "no route %.80q: of Nomad's API, Berth serves only CSI volumes, their plugins and the list of nodes", r.URL.Path))
	})
	return mux
}

// methods holds the handlers of one path.
type methods map[string]func(http.ResponseWriter, *http.Request) error

func (route methods) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	serve := route[r.Method]
	if serve == nil {
		fail(w, httpio.WrongMethod(w, r, slices.Sorted(maps.Keys(route))...))
	} else if err := checkNamespace(r.URL.Query().Get("namespace")); err != nil {
		fail(w, err)
	} else if err := serve(w, r.WithContext(manager.WithCaller(r.Context(), "nomad", httpio.Caller(r)))); err != nil {
		fail(w, err)
	}
}

// fail replies in plain text, as Nomad does.
func fail(w http.ResponseWriter, err error) {
	http.Error(w, advice.Text(err), httpio.Status(err))
}

func checkNamespace(name string) error {
	if name != "" && name != namespace && name != "*" {
		return volume.Errorf(volume.ErrInvalid, "namespace %.80q does not exist: Berth has only the namespace %q", name, namespace)
	}
	return nil
}
