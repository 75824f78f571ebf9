package keylock

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
)

func TestLock(t *testing.T) {
	var locks Set
	unlock, err := locks.Lock(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := locks.Lock(ended, "a"); !errors.Is(err, context.Canceled) {
		t.Errorf("a held name: got %v, want the context's error", err)
	}
	if _, err := locks.Lock(t.Context(), "b"); err != nil {
		t.Errorf("another name: %v", err)
	}

	var group sync.WaitGroup
	turns := 0
	for range 50 {
		group.Go(func() {
			unlock, _ := locks.Lock(t.Context(), "a")
			defer unlock()
			before := turns
			runtime.Gosched()
			turns = before + 1
		})
	}
	unlock()
	if group.Wait(); turns != 50 {
		t.Errorf("counted %d turns of 50", turns)
	}
}
