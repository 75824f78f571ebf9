// Package keylock makes requests about one name take turns.
package keylock

import (
	"context"
	"fmt"
	"sync"
)

// Set holds one lock for each name. The zero value is ready to use.
type Set struct {
	held sync.Map // name to a channel that is closed on unlock
}

// Lock waits for the name's lock until ctx ends.
func (s *Set) Lock(ctx context.Context, name string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := s.held.LoadOrStore(name, mine)
		if !taken {
			return func() {
				s.held.Delete(name)
				close(mine)
			}, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for an earlier request about %s: %w", name, ctx.Err())
		}
	}
}
