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

// poll calls done at growing intervals until it reports true or fails.
func poll(ctx context.Context, limit time.Duration, what string, done func() (bool, error)) error {
	deadline := time.Now().Add(limit)
	for pause := firstPoll; ; pause = min(pause*3/2, lastPoll) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w for %s after %s", errWaitedTooLong, what, limit)
		}
		volume.ReportProgress(ctx, volume.Progress{Work: "waiting for " + what})
		if err := openstack.Sleep(ctx, pause); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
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
	for attempt := 1; ; attempt++ {
		if landed, err := r.settle(ctx); err != nil {
			return err
		} else if landed {
			openstack.NoteEffect(ctx)
			return nil
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(r.marker), 0o700), os.WriteFile(r.marker, nil, 0o600)); err != nil {
			return err
		}
		err := send()
		if !openstack.Unanswered(err) {
			_ = os.Remove(r.marker)
		} else {
			_ = os.Chtimes(r.marker, time.Time{}, time.Now())
		}
		if !openstack.Transient(err) || attempt == maxRequests {
			return err
		}
		if stop := openstack.Sleep(ctx, firstPoll<<attempt); stop != nil {
			return fmt.Errorf("%w: %w", err, stop)
		}
	}
}
