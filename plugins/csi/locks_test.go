package csi

import (
	"context"
	"errors"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestAWaiterThatGivesUpDoesNotKeepTheLock(t *testing.T) {
	p := New(Config{})
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		unlock, err := p.caller.lock(t.Context(), "id")
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.caller.lock(gone, "id"); !errors.Is(err, context.Canceled) || !errors.Is(err, volume.ErrNoEffect) {
			t.Fatalf("got %v, want it cancelled and without effect", err)
		}
		unlock()
	}
}
