// Package retry waits out conditions that pass in moments and have no event to
// wait on, such as a descriptor that a forked child holds until it execs.
package retry

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"k8s.io/utils/clock"
)

// Brief is long enough for a fork to exec or for udev to probe a device.
const Brief = 500 * time.Millisecond

// On calls try until its error does not match transient, limit has passed or
// ctx ends, and returns try's last error. The first call is made at once.
func On(ctx context.Context, limit time.Duration, transient error, try func() error) error {
	// The jitter parts two rivals that keep colliding.
	pauses := backoff.ExponentialBackOff{InitialInterval: 150 * time.Microsecond, MaxInterval: 60 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.33}
	err := try()
	// Only pauses count toward the limit, so a starved process keeps its tries.
	for waited := time.Duration(0); errors.Is(err, transient) && waited < limit; err = try() {
		pause := pauses.NextBackOff()
		select {
		case <-ctx.Done():
			return err
		case <-clock.RealClock{}.After(pause):
			waited += pause
		}
	}
	return err
}
