package csi

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/moby/locker"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// maxQueryTimeout limits the calls that a well driver answers at once.
	maxQueryTimeout = 15 * time.Second
	// restartGrace is how long a driver that is down gets to come back.
	restartGrace = time.Second
	// firstDelay and longestDelay bound the pauses between attempts.
	firstDelay, longestDelay = 50 * time.Millisecond, 5 * time.Second
)

// caller is what the calls on all of a plugin's links share.
type caller struct {
	config Config
	host   volume.Host
	locks  *locker.Locker
}

// call describes one call of the driver.
type call struct {
	method string
	// volume is the name of the volume that it concerns, if any.
	volume string
	// classes overrides the usual class of a status code, which is then final.
	classes classes
	// hidden is what to take out of the driver's error text.
	hidden []string
	// once forbids retries.
	once bool
}

func (c Config) queryTimeout() time.Duration { return min(c.Timeout, maxQueryTimeout) }

// invoke makes a call, and repeats it for a bounded time while the driver asks
// for that or gives no answer. If no attempt can have done anything, the error
// is marked with [volume.NoEffect].
func invoke[Reply any](ctx context.Context, l *link, c call, send func(context.Context, *session) (*Reply, error)) (*Reply, error) {
	var (
		reply                  *Reply
		again, mayHaveHappened bool
	)
	try := func() error {
		s, err := l.connect(ctx)
		if again = errors.Is(err, volume.ErrUnavailable); err != nil {
			return unreachable(ctx, err)
		}
		if ctx.Err() != nil {
			return volume.Errorf(volume.ErrUnavailable, "%s was not sent: %w", c.method, ctx.Err())
		}
		failed := l.attempt(ctx, c, func(ctx context.Context) (err error) {
			reply, err = send(ctx, s)
			return err
		})
		if failed == nil {
			return nil
		}
		if failed.turnedAway() && mayHaveHappened {
			failed.class = volume.ErrUnavailable // it says nothing of the earlier attempt
		}
		mayHaveHappened = mayHaveHappened || !failed.turnedAway()
		again = failed.passing() && c.classes[failed.code] == nil
		return failed
	}
	err := repeat(ctx, try, func(err error) time.Duration {
		if !again || c.once {
			return 0
		}
		l.host.Log.Debug("a CSI call failed, and may be repeated", "method", c.method, "volume", c.volume, "error", err)
		return l.config.patience(mayHaveHappened)
	})
	if err == nil {
		return reply, nil
	}
	if again && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		err = volume.Errorf(ctx.Err(), "%w", err)
	}
	if !mayHaveHappened {
		err = volume.NoEffect(err)
	}
	return nil, err
}

// attempt runs send once, under the call timeout, and reports it to the host.
func (l *link) attempt(ctx context.Context, c call, send func(context.Context) error) *failure {
	event := volume.Event{Kind: volume.EventBackend, Name: c.method, Plugin: l.config.Name, Volume: c.volume}
	l.host.Observe(event)
	start := time.Now()
	limited, cancel := context.WithTimeout(ctx, l.config.Timeout)
	defer cancel()
	var failed *failure
	if err := send(limited); err != nil {
		failed = c.explain(ctx, err)
		event.Err = failed
	}
	event.Done, event.Duration = true, time.Since(start)
	l.host.Observe(event)
	return failed
}

// reach returns a live session, to decide from its abilities what to call.
func (l *link) reach(ctx context.Context) (s *session, err error) {
	err = repeat(ctx, func() error {
		s, err = l.connect(ctx)
		return err
	}, func(err error) time.Duration {
		if !errors.Is(err, volume.ErrUnavailable) {
			return 0
		}
		return l.config.patience(false)
	})
	if err != nil {
		return nil, volume.NoEffect(unreachable(ctx, err))
	}
	return s, nil
}

// unreachable drops the code and class of a failure to connect. They are those
// of another call, and ErrInvalid would say that the volume is absent, or intact.
func unreachable(ctx context.Context, err error) error {
	return &failure{code: codes.Unavailable, class: volume.ErrUnavailable, text: err.Error(), cause: ctx.Err()}
}

// patience is how long a call is repeated. One that has not begun has no outcome
// to learn, so it gives up sooner.
func (c Config) patience(begun bool) time.Duration {
	if begun {
		return c.RetryFor
	}
	return min(c.RetryFor, restartGrace)
}

// repeat calls try until it succeeds, and returns its last error. Patience says
// how long after the first failure an error is still worth another try.
func repeat(ctx context.Context, try func() error, patience func(error) time.Duration) (last error) {
	delays := &backoff.ExponentialBackOff{Multiplier: 2, RandomizationFactor: 0.5}
	firstFailure := sync.OnceValue(time.Now)
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if last = try(); last == nil {
			return struct{}{}, nil
		}
		limit := patience(last)
		if time.Since(firstFailure()) >= limit {
			return struct{}{}, backoff.Permanent(last)
		}
		delays.InitialInterval, delays.MaxInterval = min(firstDelay, limit), min(longestDelay, limit/4)
		return struct{}{}, last
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0))
	return last
}
