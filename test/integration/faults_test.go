package integration

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

var errInjected = errors.New("the reply was lost")

// fault runs in place of a plugin's method, and may make the real call.
type fault func(ctx context.Context, call func() error) error

// faults has short forms of the kit's Inject.
type faults struct {
	kit   *managertest.Node
	lifts []func()
}

func faultyNode(t *testing.T, adjust ...func(*loopnode.Node)) (*loopnode.Node, *faults) {
	t.Helper()
	n := loopnode.New(t, append(adjust, func(n *loopnode.Node) {
		n.NewPlugin = func() volume.Plugin { return quirky{loop.New(loop.Config{})} }
	})...)
	return n, &faults{kit: n.Kit}
}

// set injects a fault whose real call ignores cancellation, like a request that the backend has accepted.
func (f *faults) set(method, name string, do fault) {
	f.lifts = append(f.lifts, f.kit.Inject(method, name, func(ctx context.Context, take func(context.Context) error) error {
		return do(ctx, func() error { return take(context.WithoutCancel(ctx)) })
	}))
}

func (f *faults) clear() {
	for _, lift := range f.lifts {
		lift()
	}
}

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

// quirky is the loop plugin with what other backends have.
type quirky struct{ *loop.Plugin }

// List gives one volume to a page.
func (p quirky) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	req.PageSize = 1
	return p.Plugin.List(ctx, req)
}

// Info adds a parameter, as the loop plugin takes none.
func (p quirky) Info(ctx context.Context) (volume.Info, error) {
	info, err := p.Plugin.Info(ctx)
	info.Parameters = []string{"tier"}
	return info, err
}
