package docker

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Engines take any error from Get for "no such volume". Docker then makes an
// empty local volume of the name, and starts the container on it. Podman's
// remove drops the name, so that its next run does the same. So Get fails only
// when the volume is known not to exist. In doubt it answers that the volume is
// there, and Mount, whose errors reach the user, fails in its place.

// getPatience bounds each of Get's waits. All three must fit in the minute after
// which Docker gives up, for it takes that for "no such volume" too.
const getPatience = 15 * time.Second

// stateUnknown is shown for a volume that could not be looked up.
const stateUnknown manager.State = "unknown"

// anonymous matches the names that Docker makes up. It asks every driver about
// each, so vouching for them would stop containers that have no Berth volume.
var anonymous = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{64}$`) })

// errNoName is for Docker's repeat of a call whose connection broke, which has no body.
var errNoName = volume.Errorf(volume.ErrInvalid, "the engine sent no volume name, as it does when the agent stops during a call: run the command again, with a new container")

func (d *driver) get(ctx context.Context, req request) (reply, error) {
	if req.Name == "" {
		return inDoubt("", errNoName), nil
	}
	if err := volume.CheckName("volume", req.Name); err != nil {
		return reply{}, err
	}
	v, err := d.lookUp(ctx, req.Name)
	if err == nil && v.State == manager.StateCreating {
		// An engine that finds the volume sends no Create, so its retry joins here.
		d.awaitTurn(req.Name)
		v, err = d.lookUp(ctx, req.Name)
	}
	switch {
	case err == nil:
		d.unchecked.drop(req.Name)
		info := d.describe(v)
		return reply{Volume: &info}, nil
	case errors.Is(err, volume.ErrNotFound):
		if d.unchecked.has(req.Name) {
			return inDoubt(req.Name, neverMade(req.Name)), nil
		}
		return reply{}, err
	case anonymous().MatchString(req.Name):
		return reply{}, err
	}
	d.unchecked.add(req.Name)
	return inDoubt(req.Name, err), nil
}

func (d *driver) lookUp(ctx context.Context, name string) (manager.Volume, error) {
	ctx, cancel := context.WithTimeout(ctx, getPatience)
	defer cancel()
	return d.m.Get(ctx, manager.GetRequest{Volume: name})
}

// awaitTurn waits a while for the calls that are changing the volume.
func (d *driver) awaitTurn(name string) {
	free := make(chan struct{})
	go func() {
		d.lock(name)()
		close(free)
	}()
	select {
	case <-free:
	case <-d.clock.After(getPatience):
	}
}

func inDoubt(name string, why error) reply {
	return reply{Volume: &volumeInfo{Name: name, Status: status{State: stateUnknown, LastError: advice.Text(why)}}}
}

func neverMade(name string) error {
	return volume.Errorf(volume.ErrNotFound, "volume %s was never made, as the engine asked for it while the catalog could not be read: remove it with `volume rm`, and create it again", name)
}

// unchecked holds the names that Get vouched for in doubt. An engine that meant
// to create one now believes that it did. Get goes on vouching for it until a
// Mount has told the user otherwise, or Docker would quietly make a local volume.
type unchecked struct{ names sync.Map }

func (u *unchecked) add(name string) { u.names.Store(name, nil) }

func (u *unchecked) has(name string) bool {
	_, found := u.names.Load(name)
	return found
}

func (u *unchecked) drop(name string) { u.names.Delete(name) }
