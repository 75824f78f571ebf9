package conformance

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/volume"
)

// node is one simulated machine: a name, a private directory and a plugin.
type node struct {
	s         *suite
	dir       string
	host      volume.Host
	plugin    volume.Plugin
	info      volume.Info
	abilities []volume.Capability

	// around, if set, makes each call: in the sweep, with contexts that end early.
	around func(ctx context.Context, call func(context.Context) error) error
	// warned says that the last call did less than asked, and said so.
	warned atomic.Bool
}

func (s *suite) newNode(name, role string) *node {
	n := &node{s: s, dir: filepath.Join(s.dir, role)}
	n.host = volume.Host{Node: name, Dir: filepath.Join(n.dir, "plugin"), Log: s.logger(), Secrets: s.resolve, Observe: func(event volume.Event) {
		if event.Err != nil {
			s.inspect("an event's error", event.Err.Error())
		}
	}}
	need("making a directory", os.MkdirAll(filepath.Join(n.host.Dir, "mounts"), 0o700))
	n.restart()
	var err error
	n.info, err = ask(n, "Info", describe, struct{}{})
	infoAnswers.must("Info", err)
	n.abilities = volume.Capabilities(n.plugin, n.info)
	return n
}

func describe(p volume.Plugin, ctx context.Context, _ struct{}) (volume.Info, error) { //nolint:revive // the shape of a method expression
	return p.Info(ctx)
}

// restart replaces the plugin with one that remembers nothing.
func (n *node) restart() {
	defer func() {
		n.plugin = n.s.New()
		initOffline.must("Init", n.s.guard(context.Background(), "Init", func() error { return n.plugin.Init(n.host) }))
	}()
	n.close()
}

func (n *node) close() {
	if closer, ok := volume.As[io.Closer](n.plugin); ok {
		before := mountsUnder(n.dir)
		closes.must("Close", closer.Close())
		after := mountsUnder(n.dir)
		closes.require(len(after) >= len(before), "Close left only %v of the mounts %v", after, before)
	}
}

func has[P any](n *node) bool {
	_, ok := volume.As[P](n.plugin)
	return ok
}

func (n *node) offers(mode volume.AccessMode) bool {
	return slices.Contains(n.info.AccessModes, mode) || len(n.info.AccessModes) == 0 && !mode.MultiNode()
}

// ask makes one call of interface P, and holds it to the rules for every method.
// Without that interface the plugin skips the step, and the call succeeds.
func ask[P, Request, Reply any](n *node, name string, method func(P, context.Context, Request) (Reply, error), request Request) (reply Reply, err error) {
	ability, ok := volume.As[P](n.plugin)
	if !ok {
		return reply, nil
	}
	s, asked := n.s, encode(request)
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()
	n.warned.Store(false)
	ctx = volume.WithWarnings(ctx, func(text string) {
		n.warned.Store(true)
		s.inspect("a warning of "+name, text)
	})
	call := func(ctx context.Context) error {
		return s.guard(ctx, name, func() (err error) {
			reply, err = method(ability, ctx, request)
			return err
		})
	}
	if n.around != nil {
		err = n.around(ctx, call)
	} else {
		err = call(ctx)
	}
	if encode(request) != asked {
		s.record(Failure{Rule: string(discreet), Seen: name + " changed a map or a slice of its request"})
	}
	if err == nil && s.hidden.secretIn(encode(reply)) {
		s.record(Failure{Rule: string(storedOpenly), Seen: "the result of " + name + " holds a secret"})
	}
	return reply, err
}

// tell is ask for a method that returns only an error.
func tell[P, Request any](n *node, name string, method func(P, context.Context, Request) error, request Request) error {
	_, err := ask(n, name, func(p P, ctx context.Context, request Request) (struct{}, error) {
		return struct{}{}, method(p, ctx, request)
	}, request)
	return err
}

// guard keeps a call that panics or hangs from ending the run, and reads its error.
func (s *suite) guard(ctx context.Context, name string, call func() error) error {
	return s.guardOn(ctx, func(work func()) { go work() }, name, call)
}

// guardOn is guard with a goroutine that start provides.
func (s *suite) guardOn(ctx context.Context, start func(func()), name string, call func() error) (err error) {
	done := make(chan string, 1)
	start(func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Sprintf("%v\n%s", cause, debug.Stack())
			}
			close(done)
		}()
		err = call()
	})
	if cut, ok := ctx.(*cutContext); ok {
		ctx = cut.Context // this wait is not one of the plugin's looks
	}
	var crash string
	select {
	case crash = <-done:
	case <-ctx.Done():
		var returned bool
		crash, returned = within(s.grace, done)
		returnsSoon.require(returned, "%s had not returned %v after its context ended", name, s.grace)
	}
	noPanic.require(crash == "", "%s panicked: %s", name, crash)
	if err != nil {
		s.inspect("the error of "+name, err.Error())
	}
	return err
}

// within receives from a channel, unless that takes too long.
func within[T any](limit time.Duration, from <-chan T) (got T, ok bool) {
	timer := clock.RealClock{}.NewTimer(limit)
	defer timer.Stop()
	select {
	case got = <-from:
		return got, true
	case <-timer.C():
		return got, false
	}
}

func encode(value any) string {
	text, err := json.Marshal(value)
	need("encoding a call", err)
	return string(text)
}

// logger returns a log that is read for secrets, at every level.
func (s *suite) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(logReader{s}, &slog.HandlerOptions{Level: slog.LevelDebug - 100}))
}

type logReader struct{ s *suite }

func (r logReader) Write(line []byte) (int, error) {
	r.s.inspect("the log", string(line))
	return len(line), nil
}
