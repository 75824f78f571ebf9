// Package csitest runs the CSI test driver of test/csidriver for a test.
//
// One driver with both services:
//
//	driver := csitest.New(t, csitest.Options{}).Start("node-1")
//	plugin := csi.New(csi.Config{Endpoint: driver.Endpoint})
//
// One controller for several nodes:
//
//	backend := csitest.New(t, csitest.Options{Trusting: true})
//	controller := backend.StartController()
//	a, b := backend.StartNode("a"), backend.StartNode("b")
//	plugin := csi.New(csi.Config{Endpoint: a.Endpoint, ControllerEndpoint: controller.Endpoint})
//	...
//	if twice := backend.PublishedTwice(); len(twice) > 0 { ... }
package csitest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Options say what kind of driver to run.
type Options = csistate.Options

// Backend is the storage that a set of driver processes share.
type Backend struct {
	// Dir holds its state, images and sockets. Its loop devices are on files under it.
	Dir string
	t   testing.TB
}

// New makes a backend with no process yet. When the test ends, it fails for
// each call that broke the specification.
func New(t testing.TB, options Options) *Backend {
	t.Helper()
	b := &Backend{Dir: testenv.Dir(t), t: t}
	b.SetOptions(options)
	t.Cleanup(func() {
		for _, violation := range b.TakeViolations() {
			t.Error("the CSI specification was broken: " + violation)
		}
	})
	return b
}

// Update changes the backend behind the driver's back.
func (b *Backend) Update(change func(*csistate.State)) {
	b.t.Helper()
	if err := csistate.Update(b.Dir, func(s *csistate.State) error { change(s); return nil }); err != nil {
		b.t.Error(err)
	}
}

// State returns a copy of the backend's state.
func (b *Backend) State() (state csistate.State) {
	b.t.Helper()
	b.Update(func(s *csistate.State) { state = *s })
	return state
}

// SetOptions changes the driver at once. A real one would be restarted for that.
func (b *Backend) SetOptions(options Options) {
	b.Update(func(s *csistate.State) { s.Options = options })
}

// Inject adds faults.
func (b *Backend) Inject(faults ...csistate.Fault) {
	b.Update(func(s *csistate.State) { s.Faults = append(s.Faults, faults...) })
}

// Heal clears the faults, and lets hung calls go on.
func (b *Backend) Heal() {
	b.Update(func(s *csistate.State) { s.Faults, s.Heals = nil, s.Heals+1 })
}

// TakeViolations returns and forgets the calls that broke the specification.
func (b *Backend) TakeViolations() (violations []string) {
	b.Update(func(s *csistate.State) { violations, s.Violations = s.Violations, nil })
	return violations
}

// PublishedTwice describes each time, ever, that two nodes had a volume whose
// access mode allows one. Set [csistate.Options.Trusting] to test the caller.
func (b *Backend) PublishedTwice() []string { return b.State().PublishedTwice }

// Calls returns the method of every call so far, in order.
func (b *Backend) Calls() []string {
	b.t.Helper()
	text, err := os.ReadFile(csistate.CallLog(b.Dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.t.Error(err)
	}
	return strings.Fields(string(text))
}

// Leftovers describes every volume, snapshot and file that the backend has.
func (b *Backend) Leftovers() []string {
	b.t.Helper()
	state := b.State()
	var left []string
	for id := range state.Volumes {
		left = append(left, "volume "+id)
	}
	for id := range state.Snapshots {
		left = append(left, "snapshot "+id)
	}
	files, _ := filepath.Glob(filepath.Join(csistate.DataDir(b.Dir), "*"))
	return append(left, files...)
}

// Uses describes everything that is attached, staged or published.
func (b *Backend) Uses() []string {
	var uses []string
	for id, v := range b.State().Volumes {
		for node, use := range v.Uses {
			if use.Active() {
				uses = append(uses, fmt.Sprintf("%s on %s: %+v", id, node, *use))
			}
		}
	}
	return uses
}

// RequireEmpty fails the test unless the backend has nothing, not even a loop device.
func (b *Backend) RequireEmpty() {
	b.t.Helper()
	if left := b.Leftovers(); len(left) > 0 {
		b.t.Fatalf("left at the CSI driver: %q", left)
	}
	// A device outlasts its removal for as long as anyone is looking at it.
	testenv.Eventually(b.t, "the CSI driver's loop devices are gone", func() bool { return len(testenv.Loops(b.t, b.Dir)) == 0 })
}
