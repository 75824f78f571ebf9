// Package memplugin is a plugin that keeps volumes in memory and mounts
// nothing. Tests of the front doors use it to inject faults without root.
package memplugin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Plugin is named "mem". It outlives the managers that use it, as a backend does.
type Plugin struct {
	mu      sync.Mutex
	volumes map[string]volume.Volume
	faults  map[string]func(context.Context) error
}

// New returns a backend that holds a volume for each name, with that handle.
func New(names ...string) *Plugin {
	p := &Plugin{volumes: map[string]volume.Volume{}, faults: map[string]func(context.Context) error{}}
	for _, name := range names {
		p.volumes[name] = volume.Volume{Name: name, Handle: name, Size: 1 << 30}
	}
	return p
}

// Open returns a manager of p that is closed when the test ends. Its root
// defaults to a new one.
func (p *Plugin) Open(t testing.TB, config manager.Config) *manager.Manager {
	t.Helper()
	config.Root, config.Node, config.Plugins = cmp.Or(config.Root, t.TempDir()), cmp.Or(config.Node, "node-1"), []volume.Plugin{p}
	m, err := manager.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m
}

// Inject makes the method call fault first, and fail if that does. Nil undoes it.
func (p *Plugin) Inject(method string, fault func(context.Context) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[method] = fault
}

// Handles lists the backend's volumes.
func (p *Plugin) Handles() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(maps.Keys(p.volumes))
}

// do runs a method's fault and then, under the lock, its effect.
func (p *Plugin) do(ctx context.Context, method string, effect func()) error {
	p.mu.Lock()
	fault := p.faults[method]
	p.mu.Unlock()
	if fault != nil {
		if err := fault(ctx); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	effect()
	return nil
}

func nothing() {}

func (*Plugin) Name() string           { return "mem" }
func (*Plugin) Init(volume.Host) error { return nil }

func (*Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{Driver: "memory", Parameters: []string{"pool"}, AnyParameter: true, Topology: volume.Topology{"zone": "a"}}, nil
}

func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	v := volume.Volume{Name: req.Tags.Name, Handle: req.Tags.Token, Size: req.Size, Tags: req.Tags}
	return v, p.do(ctx, "Provision", func() { p.volumes[v.Handle] = v })
}

func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	return p.do(ctx, "Delete", func() { delete(p.volumes, cmp.Or(req.Volume.Handle, req.Volume.Tags.Token)) })
}

func (p *Plugin) Validate(ctx context.Context, req volume.ValidateRequest) (v volume.Volume, err error) {
	err = p.do(ctx, "Validate", func() { v = p.volumes[req.Volume.Handle] })
	if err == nil && v.Handle == "" {
		err = volume.Errorf(volume.ErrNotFound, "the backend has no volume %q", req.Volume.Handle)
	}
	return v, err
}

func (p *Plugin) List(ctx context.Context, _ volume.ListRequest) (list volume.ListResult, err error) {
	err = p.do(ctx, "List", func() { list.Volumes = slices.Collect(maps.Values(p.volumes)) })
	return list, err
}

func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	return volume.Snapshot{Handle: req.Tags.Token, Ready: true}, p.do(ctx, "CreateSnapshot", nothing)
}

func (p *Plugin) DeleteSnapshot(ctx context.Context, _ volume.DeleteSnapshotRequest) error {
	return p.do(ctx, "DeleteSnapshot", nothing)
}

func (p *Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	return volume.Mount{Path: req.Path, ReadOnly: req.ReadOnly}, p.do(ctx, "SetUp", nothing)
}

func (p *Plugin) TearDown(ctx context.Context, _ volume.TearDownRequest) error {
	return p.do(ctx, "TearDown", nothing)
}
