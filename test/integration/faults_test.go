package integration

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

var errInjected = errors.New("the reply was lost")

// fault runs in place of a plugin's method, and may make the real call.
type fault func(ctx context.Context, call func() error) error

// faults holds the fault, if any, for each method and volume.
type faults struct{ byCall sync.Map }

// faultyNode starts a node whose loop plugin takes faults.
func faultyNode(t *testing.T, adjust ...func(*loopnode.Node)) (*loopnode.Node, *faults) {
	t.Helper()
	f := new(faults)
	return loopnode.New(t, append(adjust, func(n *loopnode.Node) {
		n.NewPlugin = func() volume.Plugin { return faulty{loop.New(loop.Config{}), f} }
	})...), f
}

func (f *faults) set(method, name string, do fault) { f.byCall.Store([2]string{method, name}, do) }
func (f *faults) clear()                            { f.byCall.Clear() }

func refuse(context.Context, func() error) error {
	return volume.Errorf(volume.ErrUnavailable, "%w", errInjected)
}

// loseReply lets the next call take effect and fail, and reports whether one has.
func (f *faults) loseReply(method, name string) (happened func() bool) {
	var done atomic.Bool
	f.set(method, name, func(_ context.Context, call func() error) error {
		if err := call(); err != nil || done.Swap(true) {
			return err
		}
		return errInjected
	})
	return done.Load
}

// count counts the calls of a method from now on.
func (f *faults) count(method, name string) *atomic.Int32 {
	calls := new(atomic.Int32)
	f.set(method, name, func(_ context.Context, call func() error) error {
		calls.Add(1)
		return call()
	})
	return calls
}

// hang blocks a method, whatever its context says, until resume is called.
func (f *faults) hang(t *testing.T, method, name string) (calls *atomic.Int32, resume func()) {
	calls = new(atomic.Int32)
	gate := make(chan struct{})
	f.set(method, name, func(ctx context.Context, call func() error) error {
		volume.ReportProgress(ctx, volume.Progress{Work: "hanging"})
		calls.Add(1)
		<-gate
		return call()
	})
	resume = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(resume)
	return calls, resume
}

func (f *faults) do(ctx context.Context, method, name string, call func() error) error {
	if do, ok := f.byCall.Load([2]string{method, name}); ok {
		return do.(fault)(ctx, call)
	}
	return call()
}

// result is do for a method with a result, which a failure withholds. The real
// call ignores cancellation, like a request that the backend has accepted.
func result[Req, Res any](ctx context.Context, f *faults, method, name string, req Req, call func(context.Context, Req) (Res, error)) (Res, error) {
	var res, none Res
	err := f.do(ctx, method, name, func() (err error) {
		res, err = call(context.WithoutCancel(ctx), req)
		return err
	})
	if err != nil {
		return none, err
	}
	return res, nil
}

// faulty is the real loop plugin, behind faults.
type faulty struct {
	*loop.Plugin
	faults *faults
}

func (p faulty) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	return result(ctx, p.faults, "Provision", req.Tags.Name, req, p.Plugin.Provision)
}

func (p faulty) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	return result(ctx, p.faults, "Connect", req.Volume.Name, req, p.Plugin.Connect)
}

func (p faulty) Probe(ctx context.Context, req volume.ProbeRequest) (volume.Contents, error) {
	return result(ctx, p.faults, "Probe", req.Volume.Name, req, p.Plugin.Probe)
}

func (p faulty) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	return result(ctx, p.faults, "MountDevice", req.Volume.Name, req, p.Plugin.MountDevice)
}

func (p faulty) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	return result(ctx, p.faults, "SetUp", req.Volume.Name, req, p.Plugin.SetUp)
}

func (p faulty) Expand(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	return result(ctx, p.faults, "Expand", req.Volume.Name, req, p.Plugin.Expand)
}

func (p faulty) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	return result(ctx, p.faults, "CreateSnapshot", req.Volume.Name, req, p.Plugin.CreateSnapshot)
}

func (p faulty) Format(ctx context.Context, req volume.FormatRequest) error {
	return p.faults.do(ctx, "Format", req.Volume.Name, func() error { return p.Plugin.Format(ctx, req) })
}

func (p faulty) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	return p.faults.do(ctx, "ExpandNode", req.Volume.Name, func() error { return p.Plugin.ExpandNode(ctx, req) })
}

func (p faulty) Freeze(ctx context.Context, req volume.FreezeRequest) error {
	return p.faults.do(ctx, "Freeze", req.Volume.Name, func() error { return p.Plugin.Freeze(ctx, req) })
}

func (p faulty) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	return p.faults.do(ctx, "TearDown", req.Volume.Name, func() error { return p.Plugin.TearDown(ctx, req) })
}

func (p faulty) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	return p.faults.do(ctx, "UnmountDevice", req.Volume.Name, func() error { return p.Plugin.UnmountDevice(ctx, req) })
}

func (p faulty) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	return p.faults.do(ctx, "Disconnect", req.Volume.Name, func() error { return p.Plugin.Disconnect(ctx, req) })
}

func (p faulty) Delete(ctx context.Context, req volume.DeleteRequest) error {
	return p.faults.do(ctx, "Delete", req.Volume.Name, func() error { return p.Plugin.Delete(ctx, req) })
}

// List gives one volume to a page.
func (p faulty) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	req.PageSize = 1
	return result(ctx, p.faults, "List", "", req, p.Plugin.List)
}

// Info adds a parameter, as the loop plugin takes none.
func (p faulty) Info(ctx context.Context) (volume.Info, error) {
	info, err := p.Plugin.Info(ctx)
	info.Parameters = []string{"tier"}
	return info, err
}
