package csi

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// maxQueryTimeout limits the calls that a well driver answers at once.
	maxQueryTimeout = 15 * time.Second
	// restartGrace is how long a driver that is down gets to come back.
	restartGrace = time.Second
)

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

func (p *Plugin) queryTimeout() time.Duration { return min(p.config.Timeout, maxQueryTimeout) }

// invoke makes a call, and repeats it for a bounded time while the driver asks
// for that or gives no answer. If no attempt can have done anything, the error
// is marked with [volume.NoEffect].
func invoke[Reply any](ctx context.Context, l *link, c call, send func(context.Context, *session) (*Reply, error)) (*Reply, error) {
	pace := l.plugin.newPacer()
	var mayHaveHappened bool
	for {
		s, err := l.connect(ctx)
		again := errors.Is(err, volume.ErrUnavailable)
		if err == nil && ctx.Err() != nil {
			err = volume.Errorf(volume.ErrUnavailable, "%s was not sent: %w", c.method, ctx.Err())
		}
		if err == nil {
			var reply *Reply
			failed := l.attempt(ctx, c, func(ctx context.Context) (err error) {
				reply, err = send(ctx, s)
				return err
			})
			if failed == nil {
				return reply, nil
			}
			if failed.turnedAway() && mayHaveHappened {
				failed.class = volume.ErrUnavailable // it says nothing of the earlier attempt
			}
			mayHaveHappened = mayHaveHappened || !failed.turnedAway()
			err, again = failed, failed.passing() && c.classes[failed.code] == nil
		} else {
			// Its code and class are those of another call.
			err = &failure{code: codes.Unavailable, class: volume.ErrUnavailable, text: err.Error(), cause: ctx.Err()}
		}
		if again && !c.once && pace.wait(ctx, mayHaveHappened) {
			l.plugin.host.Log.Debug("repeating a CSI call", "method", c.method, "volume", c.volume, "error", err)
			continue
		}
		if again && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = volume.Errorf(ctx.Err(), "%w", err)
		}
		if !mayHaveHappened {
			err = volume.NoEffect(err)
		}
		return nil, err
	}
}

// attempt runs send once, under the call timeout, and reports it to the host.
func (l *link) attempt(ctx context.Context, c call, send func(context.Context) error) *failure {
	p := l.plugin
	event := volume.Event{Kind: volume.EventBackend, Name: c.method, Plugin: p.config.Name, Volume: c.volume}
	p.host.Observe(event)
	start := time.Now()
	limited, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	var failed *failure
	if err := send(limited); err != nil {
		failed = c.explain(ctx, err)
		event.Err = failed
	}
	event.Done, event.Duration = true, time.Since(start)
	p.host.Observe(event)
	return failed
}

// reach returns a live session, to decide from its abilities what to call.
func (l *link) reach(ctx context.Context) (*session, error) {
	for pace := l.plugin.newPacer(); ; {
		s, err := l.connect(ctx)
		if err == nil {
			return s, nil
		}
		if !errors.Is(err, volume.ErrUnavailable) || !pace.wait(ctx, false) {
			// ErrInvalid would say that the volume is absent, or intact.
			return nil, volume.NoEffect(&failure{code: codes.Unavailable, class: volume.ErrUnavailable, text: err.Error(), cause: ctx.Err()})
		}
	}
}

// pacer spaces out the attempts at one call.
type pacer struct {
	delays       backoff.ExponentialBackOff
	limit        time.Duration
	firstFailure time.Time
}

func (p *Plugin) newPacer() *pacer {
	return &pacer{limit: p.config.RetryFor, delays: backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: 5 * time.Second,
	}}
}

// wait pauses after a failure, and reports whether to try again. A call that
// has not begun has no outcome to learn, so it gives up sooner.
func (p *pacer) wait(ctx context.Context, begun bool) bool {
	if p.firstFailure.IsZero() {
		p.firstFailure = time.Now()
	}
	limit := p.limit
	if !begun {
		limit = min(limit, restartGrace)
	}
	left := limit - time.Since(p.firstFailure)
	if left <= 0 {
		return false
	}
	select {
	case <-time.After(min(p.delays.NextBackOff(), left)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
