// Package retry waits out conditions that pass in moments and have no event to
// wait on, such as a descriptor that a forked child holds until it execs.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Brief is long enough for a fork to exec or for udev to probe a device.
const Brief = 500 * time.Millisecond

// On calls try until its error does not match transient, limit has passed or
// ctx ends, and returns try's last error. The first call is made at once.
func On(ctx context.Context, limit time.Duration, transient error, try func() error) error {
	// Only pauses count toward the limit, so a starved process keeps its tries.
	var waited time.Duration
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 40*time.Millisecond) {
		err := try()
		if !errors.Is(err, transient) || waited >= limit {
			return err
		}
		jittered := pause + rand.N(pause) // parts two rivals that keep colliding
		select {
		case <-ctx.Done():
			return err
		case <-time.After(jittered):
			waited += jittered
		}
	}
}
