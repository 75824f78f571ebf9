// Package docker serves a manager through Docker's volume plugin protocol,
// which Podman speaks too.
package docker

import (
	"context"
	"fmt"
	"net/http"

	"github.com/moby/locker"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
)

// request is the body of every call.
type request struct {
	Name string
	// ID names the user of a mount.
	ID   string
	Opts map[string]string
}

// reply is the answer to every call.
type reply struct {
	Err          string
	Implements   []string     `json:",omitzero"`
	Capabilities capabilities `json:",omitzero"`
	Mountpoint   string       `json:",omitzero"`
	Volume       *volumeInfo  `json:",omitzero"`
	Volumes      []volumeInfo `json:",omitzero"`
}

type capabilities struct{ Scope string }

type driver struct {
	m     *manager.Manager
	clock clock.WithDelayedExecution
	// turns makes the calls that change one volume take turns. That keeps the
	// count of mounts, and joins an engine's retry to the call that it gave up on.
	turns     *locker.Locker
	unchecked unchecked
	sweeper   *sweeper
}

// New returns the volume driver over m. Serve it on a socket that only root
// can use, such as /run/docker/plugins/berth.sock: its name is the driver's.
//
// Work outlasts the request that began it. While engines have claims, the driver
// also looks for those that a crashed Docker left. Closing m ends both.
//
// The protocol has no place for warnings, which are only in the manager's log.
func New(m *manager.Manager) http.Handler { return newHandler(m, clock.RealClock{}, liveProcesses{}) }

func newHandler(m *manager.Manager, timers clock.WithDelayedExecution, node processes) http.Handler {
	d := &driver{m: m, clock: timers, turns: locker.New()}
	d.sweeper = &sweeper{m: m, clock: timers, node: node, lock: d.lock}
	d.sweeper.start()
	return routes{
		"/Plugin.Activate":           always(reply{Implements: []string{"VolumeDriver"}}),
		"/VolumeDriver.Capabilities": always(reply{Capabilities: capabilities{Scope: "local"}}),
		"/VolumeDriver.Create":       d.create,
		"/VolumeDriver.Remove":       d.remove,
		"/VolumeDriver.Get":          d.get,
		"/VolumeDriver.List":         d.list,
		"/VolumeDriver.Path":         d.path,
		"/VolumeDriver.Mount":        d.mount,
		"/VolumeDriver.Unmount":      d.unmount,
	}
}

// lock waits for the volume's turn.
func (d *driver) lock(name string) (unlock func()) {
	d.turns.Lock(name)
	return func() { _ = d.turns.Unlock(name) } // fails only for a name that is not locked
}

type call func(context.Context, request) (reply, error)

func always(answer reply) call {
	return func(context.Context, request) (reply, error) { return answer, nil }
}

type routes map[string]call

func (all routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/vnd.docker.plugins.v1+json")
	answer, err := all.serve(w, r)
	if err != nil { // Podman reads Err only if the status says so
		httpio.Reply(w, httpio.Status(err), reply{Err: advice.Text(err)})
		return
	}
	httpio.Reply(w, http.StatusOK, answer)
}

func (all routes) serve(w http.ResponseWriter, r *http.Request) (reply, error) {
	serve := all[r.URL.Path]
	if serve == nil {
		return reply{}, volume.Errorf(volume.ErrNotFound, "no route %.80q: this socket serves Docker's volume plugin protocol", r.URL.Path)
	}
	if r.Method != http.MethodPost {
		return reply{}, httpio.WrongMethod(w, r, http.MethodPost)
	}
	var body request
	if err := httpio.Decode(w, r, &body); err != nil {
		return reply{}, err
	}
	caller := httpio.Caller(r)
	if body.ID != "" { // which is all that an engine tells of a container
		caller = fmt.Sprintf("container mount %.12s", body.ID)
	}
	return serve(manager.WithCaller(r.Context(), "docker", caller), body)
}
