//go:build backends && ceph

// Package cinder_test runs the cinder plugin on real Keystone, Cinder, Nova and
// Ceph. Each test has a project of its own, so all run side by side.
package cinder_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const (
	gib = 1 << 30
	// backendVar passes backend to a guest or a child process.
	backendVar = "BERTH_TEST_CLOUD"
)

var (
	helper  cinder.Helper
	backend struct {
		Ceph      *rig.Ceph
		OpenStack *rig.OpenStack
	}
)

func TestMain(m *testing.M) {
	helper = rbd.RunHelper()
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "OS_") {
			_ = os.Unsetenv(name) // the user's own cloud is none of the suite's business
		}
	}
	_ = os.Setenv("NO_PROXY", "*")
	_ = flag.Set("test.parallel", "3") // the tests mostly wait for the cloud
	inherited := json.Unmarshal([]byte(os.Getenv(backendVar)), &backend) == nil
	if job := os.Getenv(victimVar); job != "" {
		os.Exit(runVictim(job))
	}
	os.Exit(rig.Run(func() int {
		if inherited || !testenv.Isolated() {
			return m.Run()
		}
		stop, err := startBackend()
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
		defer stop()
		return m.Run()
	}, rig.FetchVM))
}

func startBackend() (stop func(), err error) {
	if backend.Ceph, err = rig.StartCeph(rig.CephConfig{}); err != nil {
		return nil, err
	}
	if backend.OpenStack, err = rig.StartOpenStack(backend.Ceph, rig.OpenStackConfig{Compute: true}); err != nil {
		backend.Ceph.Stop()
		return nil, err
	}
	return func() {
		backend.OpenStack.Stop()
		backend.Ceph.Stop()
	}, nil
}

func setting(name string, value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return name + "=" + string(text)
}

// ctx bounds one call, and outlasts the test for the sake of its cleanup.
func ctx(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// result holds a call's two results, as in must(os.Open(path)).get(t).
type result[T any] struct {
	value T
	err   error
}

func must[T any](value T, err error) result[T] { return result[T]{value, err} }

func (r result[T]) get(t *testing.T) T {
	t.Helper()
	check(t, r.err)
	return r.value
}

func errorOf[T any](_ T, err error) error { return err }

// wantError checks an error's class, and that it is one line with all the words.
func wantError(t *testing.T, err, class error, words ...string) {
	t.Helper()
	if !errors.Is(err, class) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got the error %q, want one line of class %q", fmt.Sprint(err), class)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error %q does not say %q", err, word)
		}
	}
}

// wantRefusal is wantError for a call that must say that it changed nothing.
func wantRefusal(t *testing.T, err, class error, words ...string) {
	t.Helper()
	wantError(t, err, class, words...)
	wantError(t, err, volume.ErrNoEffect)
}

// eventually is for conditions that cost a request each time.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		if done() {
			return true
		}
		time.Sleep(200 * time.Millisecond)
		return false
	})
}
