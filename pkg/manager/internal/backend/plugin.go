// Package backend is the manager's view of its plugins. It finds each plugin's
// abilities once, and puts events, progress and a guard against panics around
// every call.
package backend

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

type (
	query[Q, R any] = func(context.Context, Q) (R, error)
	action[Q any]   = func(context.Context, Q) error
)

// Plugin has one function for each method of the plugin interfaces. It is nil
// if the plugin lacks the method.
type Plugin struct {
	Name string

	Prepare        query[volume.PrepareRequest, volume.Spec]
	Provision      query[volume.ProvisionRequest, volume.Volume]
	Delete         action[volume.DeleteRequest]
	Validate       query[volume.ValidateRequest, volume.Volume]
	List           query[volume.ListRequest, volume.ListResult]
	SetTags        action[volume.SetTagsRequest]
	Capacity       query[volume.CapacityRequest, volume.Capacity]
	Attach         query[volume.AttachRequest, volume.Attachment]
	Detach         action[volume.DetachRequest]
	Fence          action[volume.FenceRequest]
	Connect        query[volume.ConnectRequest, volume.Device]
	Disconnect     action[volume.DisconnectRequest]
	Probe          query[volume.ProbeRequest, volume.Contents]
	Format         action[volume.FormatRequest]
	Wipe           action[volume.WipeRequest]
	Repair         query[volume.RepairRequest, volume.RepairResult]
	Extents        query[volume.ExtentsRequest, []volume.Extent]
	MountDevice    query[volume.MountDeviceRequest, volume.GlobalMount]
	UnmountDevice  action[volume.UnmountDeviceRequest]
	SetUp          query[volume.SetUpRequest, volume.Mount]
	TearDown       action[volume.TearDownRequest]
	Expand         query[volume.ExpandRequest, volume.ExpandResult]
	ExpandNode     action[volume.ExpandNodeRequest]
	CreateSnapshot query[volume.CreateSnapshotRequest, volume.Snapshot]
	DeleteSnapshot action[volume.DeleteSnapshotRequest]
	Freeze         action[volume.FreezeRequest]
	Thaw           action[volume.FreezeRequest]
	Flush          action[volume.FreezeRequest]
	Stats          query[volume.StatsRequest, volume.Stats]
	Holders        query[volume.HoldersRequest, volume.HoldersResult]
	CheckHealth    action[volume.CheckHealthRequest]
	CheckNode      query[volume.CheckNodeRequest, volume.CheckNodeResult]

	impl    volume.Plugin
	log     *slog.Logger
	observe store.Observer
}

// New finds a plugin's abilities. It does not start the plugin.
func New(impl volume.Plugin, log *slog.Logger, observe store.Observer) *Plugin {
	p := &Plugin{Name: impl.Name(), impl: impl, log: log, observe: observe}
	p.Prepare = findQuery(p, "Prepare", volume.Preparer.Prepare)
	p.Provision = findQuery(p, "Provision", volume.Provisioner.Provision)
	p.Delete = findAction(p, "Delete", volume.Deleter.Delete)
	p.Validate = findQuery(p, "Validate", volume.Validator.Validate)
	p.List = findQuery(p, "List", volume.Lister.List)
	p.SetTags = findAction(p, "SetTags", volume.Tagger.SetTags)
	p.Capacity = findQuery(p, "Capacity", volume.CapacityReporter.Capacity)
	p.Attach, p.Detach = findQuery(p, "Attach", volume.Attacher.Attach), findAction(p, "Detach", volume.Attacher.Detach)
	p.Fence = findAction(p, "Fence", volume.Fencer.Fence)
	p.Connect, p.Disconnect = findQuery(p, "Connect", volume.Connector.Connect), findAction(p, "Disconnect", volume.Connector.Disconnect)
	p.Probe, p.Format = findQuery(p, "Probe", volume.Formatter.Probe), findAction(p, "Format", volume.Formatter.Format)
	p.Wipe, p.Repair = findAction(p, "Wipe", volume.Wiper.Wipe), findQuery(p, "Repair", volume.Repairer.Repair)
	p.Extents = findQuery(p, "Extents", volume.ExtentLister.Extents)
	p.MountDevice = findQuery(p, "MountDevice", volume.DeviceMounter.MountDevice)
	p.UnmountDevice = findAction(p, "UnmountDevice", volume.DeviceMounter.UnmountDevice)
	p.SetUp, p.TearDown = findQuery(p, "SetUp", volume.Mounter.SetUp), findAction(p, "TearDown", volume.Unmounter.TearDown)
	p.Expand, p.ExpandNode = findQuery(p, "Expand", volume.Expander.Expand), findAction(p, "ExpandNode", volume.NodeExpander.ExpandNode)
	p.CreateSnapshot = findQuery(p, "CreateSnapshot", volume.Snapshotter.CreateSnapshot)
	p.DeleteSnapshot = findAction(p, "DeleteSnapshot", volume.Snapshotter.DeleteSnapshot)
	p.Freeze, p.Thaw = findAction(p, "Freeze", volume.Freezer.Freeze), findAction(p, "Thaw", volume.Freezer.Thaw)
	p.Flush = findAction(p, "Flush", volume.Flusher.Flush)
	p.Stats, p.Holders = findQuery(p, "Stats", volume.StatsReporter.Stats), findQuery(p, "Holders", volume.HolderFinder.Holders)
	p.CheckHealth = findAction(p, "CheckHealth", volume.HealthChecker.CheckHealth)
	p.CheckNode = findQuery(p, "CheckNode", volume.NodeChecker.CheckNode)
	return p
}

func findQuery[I, Q, R any](p *Plugin, name string, method func(I, context.Context, Q) (R, error)) query[Q, R] {
	ability, ok := volume.As[I](p.impl)
	if !ok {
		return nil
	}
	return observeQuery(p, name, func(ctx context.Context, request Q) (R, error) { return method(ability, ctx, request) })
}

func findAction[I, Q any](p *Plugin, name string, method func(I, context.Context, Q) error) action[Q] {
	ability, ok := volume.As[I](p.impl)
	if !ok {
		return nil
	}
	return observeAction(p, name, func(ctx context.Context, request Q) error { return method(ability, ctx, request) })
}

func observeQuery[Q, R any](p *Plugin, name string, method query[Q, R]) query[Q, R] {
	return func(ctx context.Context, request Q) (result R, err error) {
		var own error
		err = p.Work(ctx, name, func(ctx context.Context) error {
			result, own = method(ctx, request)
			return own
		})
		if err != nil && own == nil { // an injected fault has lost the reply
			return *new(R), err
		}
		return result, err
	}
}

func observeAction[Q any](p *Plugin, name string, method action[Q]) action[Q] {
	return func(ctx context.Context, request Q) error {
		return p.Work(ctx, name, func(ctx context.Context) error { return method(ctx, request) })
	}
}

// Step is a plugin call that has begun and not finished.
type Step struct {
	Name     string
	Since    time.Time
	Progress volume.Progress
}

type traceKey struct{}

type trace struct {
	volume string
	step   *atomic.Pointer[Step]
}

// Trace returns a context whose plugin calls are reported for the named volume,
// and shown in step while they last.
func Trace(ctx context.Context, name string, step *atomic.Pointer[Step]) context.Context {
	return context.WithValue(ctx, traceKey{}, trace{name, step})
}

// Work runs a call of the plugin, or the manager's own work on its device, as a step with that name.
func (p *Plugin) Work(ctx context.Context, method string, call func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "gave up before %s: %w", method, err))
	}
	t, traced := ctx.Value(traceKey{}).(trace)
	if traced {
		began := time.Now()
		defer t.step.Store(t.step.Swap(&Step{Name: method, Since: began}))
		ctx = volume.WithProgress(ctx, func(progress volume.Progress) {
			if shown := t.step.Load(); shown != nil && shown.Since.Equal(began) {
				t.step.CompareAndSwap(shown, &Step{method, began, progress})
			}
		})
	}
	done := p.observe.Begin(volume.EventPlugin, method, p.Name, t.volume)
	err := p.guard(method, func() error { return p.observe.Take(ctx, method, t.volume, call) })
	p.log.Debug("plugin call", "volume", t.volume, "plugin", p.Name, "call", method, "error", err)
	return done(err)
}

// guard turns a panic into an error with no class, which means "may have happened".
// The panic's value stays out of it, as it may hold a secret.
func (p *Plugin) guard(method string, call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			p.log.Error("a plugin panicked", "plugin", p.Name, "call", method, "type", fmt.Sprintf("%T", cause), "stack", string(debug.Stack()))
			err = fmt.Errorf("plugin %s panicked in %s, which may have taken effect: the log has the stack, for the plugin's author", p.Name, method)
		}
	}()
	return call()
}

// Described is a plugin together with what it says of itself.
type Described struct {
	*Plugin
	Info      volume.Info
	Abilities []volume.Capability
}

// Describe asks for the plugin's Info, and fails unless it has the given abilities.
func (p *Plugin) Describe(ctx context.Context, needs ...volume.Capability) (Described, error) {
	d := Described{Plugin: p}
	err := p.guard("Info", func() (err error) {
		d.Info, err = p.impl.Info(ctx)
		return err
	})
	if err != nil {
		return d, fmt.Errorf("plugin %s: %w", p.Name, err)
	}
	if len(d.Info.AccessModes) == 0 {
		d.Info.AccessModes = []volume.AccessMode{volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly}
	}
	d.Abilities = volume.Capabilities(p.impl, d.Info)
	return d, d.Require(needs...)
}

// Can reports whether the plugin has an ability.
func (d Described) Can(ability volume.Capability) bool { return slices.Contains(d.Abilities, ability) }

// Require fails unless the plugin has all of the abilities.
func (d Described) Require(abilities ...volume.Capability) error {
	for _, ability := range abilities {
		if !d.Can(ability) {
			return volume.Errorf(volume.ErrUnsupported, "plugin %s lacks the ability %q: %v to see what each can do", d.Name, ability, volume.DoListPlugins.Here())
		}
	}
	return nil
}
