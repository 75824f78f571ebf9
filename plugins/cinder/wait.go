package cinder

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

const (
	firstPoll = 100 * time.Millisecond
	lastPoll  = 3 * time.Second
	// landingTime is how long a request that got no answer may take to show.
	landingTime = 20 * time.Second
	maxRequests = 4
)

// errWaitedTooLong is in the error of a poll whose own time ran out.
var errWaitedTooLong = volume.Errorf(volume.ErrUnavailable, "gave up waiting")

var errNotYet = errors.New("not yet")

// poll calls done at growing intervals until it reports true or fails. Its last
// call comes after the limit. The intervals vary, to part nodes that collide.
func poll(ctx context.Context, limit time.Duration, what string, done func() (bool, error)) error {
	deadline := time.Now().Add(limit)
	var last error
	_, _ = backoff.Retry(ctx, func() (ok bool, _ error) {
		if ok, last = done(); ok || last != nil {
			return ok, nil
		}
		if time.Now().After(deadline) {
			last = fmt.Errorf("%w for %s after %s", errWaitedTooLong, what, limit)
			return false, nil
		}
		volume.ReportProgress(ctx, volume.Progress{Work: "waiting for " + what})
		last = errNotYet
		return false, last
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(pauses()))
	if errors.Is(last, errNotYet) {
		return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
	}
	return last
}

func pauses() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: firstPoll, Multiplier: 1.5, RandomizationFactor: 0.2, MaxInterval: lastPoll}
}

func (c *cloud) wait(ctx context.Context, what string, done func() (bool, error)) error {
	return poll(ctx, c.waitTimeout, what, done)
}

// request is one that must not take effect twice. OpenStack has no idempotency
// keys, and goes on with a request whose sender is gone. So a file marks it
// while it has no answer, and whoever finds no trace of it, in this process or
// the next, first gives it time to land. The file needs no sync: a reboot
// takes as long.
type request struct {
	marker string
	// landed looks for the request's effect.
	landed func() (bool, error)
}

func (c *cloud) request(key string, landed func() (bool, error)) request {
	name := sha256.Sum256([]byte(key))
	return request{marker: filepath.Join(c.dir, "unanswered", hex.EncodeToString(name[:16])), landed: landed}
}

// settle reports whether the request has taken effect, once that is certain.
func (r request) settle(ctx context.Context) (landed bool, err error) {
	var left time.Duration
	if sent, err := os.Stat(r.marker); err == nil {
		openstack.NoteEffect(ctx)
		left = min(landingTime-time.Since(sent.ModTime()), landingTime)
	}
	err = poll(ctx, left, "a request that got no answer", func() (bool, error) {
		landed, err = r.landed()
		return landed, err
	})
	if err != nil && !errors.Is(err, errWaitedTooLong) {
		return false, err
	}
	_ = os.Remove(r.marker) // one that stays only costs time
	return landed, nil
}

// ensure sends the request unless it has taken effect, and again after a
// failure that left no trace.
func (r request) ensure(ctx context.Context, send func() error) error {
	var last error
	_, err := backoff.Retry(ctx, func() (again bool, _ error) {
		if again, last = r.try(ctx, send); again {
			return again, last
		}
		return again, backoff.Permanent(last)
	}, backoff.WithMaxElapsedTime(0), backoff.WithMaxTries(maxRequests), backoff.WithBackOff(pauses()))
	if !errors.Is(err, last) { // The context ended during a pause.
		return fmt.Errorf("%w: %w", last, ctx.Err())
	}
	return last
}

// try is one round of ensure. It reports whether another may succeed.
func (r request) try(ctx context.Context, send func() error) (again bool, _ error) {
	if landed, err := r.settle(ctx); err != nil {
		return false, err
	} else if landed {
		openstack.NoteEffect(ctx)
		return false, nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(r.marker), 0o700), os.WriteFile(r.marker, nil, 0o600)); err != nil {
		return false, err
	}
	err := send()
	if !openstack.Unanswered(err) {
		_ = os.Remove(r.marker)
	} else {
		_ = os.Chtimes(r.marker, time.Time{}, time.Now())
	}
	return openstack.Transient(err), err
}
