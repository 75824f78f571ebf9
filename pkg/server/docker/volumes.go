package docker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

type volumeInfo struct {
	Name       string
	Mountpoint string `json:",omitzero"`
	CreatedAt  string `json:",omitzero"`
	Status     status
}

// status is what `docker volume inspect` shows.
type status struct {
	Plugin    string            `json:"plugin"`
	Class     string            `json:"class,omitempty"`
	Handle    string            `json:"handle"`
	Size      int64             `json:"size"`
	FS        string            `json:"fs,omitempty"`
	Access    volume.AccessMode `json:"access"`
	State     manager.State     `json:"state"`
	Owned     bool              `json:"owned"`
	LastError string            `json:"last_error,omitempty"`
}

func (d *driver) create(ctx context.Context, req request) (reply, error) {
	defer d.lock(req.Name)()
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	ctx = context.WithoutCancel(ctx) // a long copy outlasts the engine's patience
	if len(req.Opts) == 0 {
		// A bare name asks only that the volume exist, however it was made.
		if _, err := d.m.Get(ctx, manager.GetRequest{Volume: req.Name}); !errors.Is(err, volume.ErrNotFound) {
			return reply{}, err
		}
	}
	provision, err := options.Parse(req.Opts)
	if err != nil { // asking the plugins costs a call to each backend
		provision, err = options.Parse(req.Opts, d.declaredParameters(ctx)...)
	}
	if err != nil {
		return reply{}, err
	}
	provision.Name, provision.CheckBackend = req.Name, true
	_, err = d.m.Provision(ctx, provision)
	return reply{}, err
}

// declaredParameters returns those of every plugin. The manager refuses one that
// the volume's own plugin does not take.
func (d *driver) declaredParameters(ctx context.Context) (names []string) {
	all, _ := d.m.ListPlugins(ctx, manager.ListPluginsRequest{}) // without them the option is refused
	for _, p := range all.Plugins {
		names = append(names, p.Parameters...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (d *driver) remove(ctx context.Context, req request) (reply, error) {
	if err := volume.CheckName("volume", req.Name); err != nil {
		return reply{}, err
	}
	defer d.lock(req.Name)()
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	ctx = context.WithoutCancel(ctx)
	// The claims that no container has need not wait for the sweeper.
	d.stopWaiting(ctx, req.Name)
	d.sweeper.release(ctx, req.Name)
	v, err := d.m.Get(ctx, manager.GetRequest{Volume: req.Name})
	switch {
	case errors.Is(err, volume.ErrNotFound):
		d.unchecked.drop(req.Name)
		err = nil
	case err != nil:
	case v.Owned, v.Retain, v.State == manager.StateDamaged: // a damaged record is not dropped unseen
		_, err = d.m.Delete(ctx, manager.DeleteRequest{Volume: req.Name, OnlyIfOurs: true, Reclaim: true})
	default:
		_, err = d.m.Forget(ctx, manager.ForgetRequest{Volume: req.Name, OnlyIfOurs: true})
	}
	return reply{}, err
}

func (d *driver) path(ctx context.Context, req request) (reply, error) {
	v, err := d.m.Get(ctx, manager.GetRequest{Volume: req.Name})
	return reply{Mountpoint: d.describe(v).Mountpoint}, err
}

func (d *driver) list(ctx context.Context, _ request) (reply, error) {
	all, err := d.m.List(ctx, manager.ListRequest{})
	volumes := []volumeInfo{}
	for _, v := range all.Volumes {
		if !v.Inline && !v.Scratch {
			volumes = append(volumes, d.describe(v))
		}
	}
	return reply{Volumes: volumes}, err
}

func (d *driver) describe(v manager.Volume) volumeInfo {
	info := volumeInfo{Name: v.Name, Status: status{
		Plugin: v.Plugin, Class: v.Class, Handle: v.Handle, Size: v.Size, FS: v.FS,
		Access: v.Access, State: v.State, Owned: v.Owned, LastError: v.LastError,
	}}
	if !v.Created.IsZero() {
		info.CreatedAt = v.Created.Format(time.RFC3339)
	}
	for _, claim := range v.Claims {
		if claim.Node == d.m.Node() && forEngine(claim) && claim.Name == claimName(1) && claim.Workload != retryWorkload {
			info.Mountpoint = claim.Path
			break
		}
	}
	return info
}
