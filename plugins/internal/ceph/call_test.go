package ceph

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestAbandonedWorkKeepsItsTurn(t *testing.T) {
	caller := Caller{Host: volume.Host{Dir: t.TempDir()}, Timeout: time.Minute}
	call := Call{Changes: Image{Place: Place{Pool: "rbd"}, Name: "a"}}
	idle := func(context.Context, *Client) error { return nil }

	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	err := Do(ctx, caller, call, func(context.Context, *Client) error {
		cancel()
		<-release
		return nil
	})
	if !errors.Is(err, context.Canceled) || errors.Is(err, volume.ErrNoEffect) {
		t.Fatalf("a call that was cancelled halfway gave %v", err)
	}

	hasty := caller
	hasty.Timeout = 10 * time.Millisecond
	err = Do(t.Context(), hasty, call, idle)
	if !errors.Is(err, volume.ErrUnavailable) || !errors.Is(err, volume.ErrNoEffect) {
		t.Fatalf("a call that never got its turn gave %v", err)
	}
	if err = HadEffect(err); !errors.Is(err, volume.ErrUnavailable) || errors.Is(err, volume.ErrNoEffect) {
		t.Fatalf("HadEffect kept the mark of %v, or lost its class", err)
	}
	if err := Do(t.Context(), caller, Call{Changes: Image{Name: "b"}}, idle); err != nil {
		t.Fatal("another image had to wait:", err)
	}

	close(release)
	if err := Do(t.Context(), caller, call, idle); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(filepath.Join(caller.Host.Dir, "calls", FileName(Image{Name: "b"}.String()))); err == nil {
		t.Fatal("a finished call left its file")
	}
}
