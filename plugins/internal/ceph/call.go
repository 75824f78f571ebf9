package ceph

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

const (
	defaultTimeout = 10 * time.Second
	// requestsPerCall turns the timeout of a request into that of a whole call.
	requestsPerCall = 6
	longDeadline    = 6 * time.Hour
)

// Caller runs work against Ceph under a deadline. Neither librados nor the
// kernel can be interrupted, so work may go on after its caller has given up;
// the next change of the same image then waits for it.
type Caller struct {
	Host volume.Host
	// Timeout bounds one request. Zero means the default.
	Timeout time.Duration
}

// RequestTimeout is Timeout or its default.
func (c Caller) RequestTimeout() time.Duration { return cmp.Or(c.Timeout, defaultTimeout) }

// Step runs one effect between two events for the host.
func (c Caller) Step(name string, effect func() error) error {
	event, start := volume.Event{Kind: volume.EventBackend, Name: name}, time.Now()
	c.Host.Observe(event)
	err := effect()
	event.Done, event.Duration, event.Err = true, time.Since(start), err
	c.Host.Observe(event)
	return err
}

// Call describes a piece of work.
type Call struct {
	// Login is nil for work on this node alone, which gets no client.
	Login func(context.Context) (Login, error)
	// Changes is the image that the work may change or map, if any.
	Changes Image
	// Long is for work that grows with an image's size.
	Long bool
	// Fresh signs in anew. An idle connection has the rights that it began with.
	Fresh bool
}

// Do is [Get] for work without a result.
func Do(ctx context.Context, c Caller, call Call, work func(context.Context, *Client) error) error {
	_, err := Get(ctx, c, call, func(ctx context.Context, client *Client) (struct{}, error) {
		return struct{}{}, work(ctx, client)
	})
	return err
}

// Get runs work with a connection that it has to itself. It returns once ctx or
// the deadline ends, so work must hand over results only by returning them. An
// error from before work began is marked with [volume.NoEffect].
func Get[T any](ctx context.Context, c Caller, call Call, work func(context.Context, *Client) (T, error)) (T, error) {
	limit := requestsPerCall * c.RequestTimeout()
	if call.Long {
		limit = longDeadline
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		volume.Errorf(volume.ErrUnavailable, "Ceph did not finish within %s: see 'ceph health detail', and try again", limit))
	defer cancel()

	var (
		result, none T
		decided      atomic.Bool // whether the work begins
		done         = make(chan error, 1)
	)
	go func() {
		done <- c.run(ctx, call, func(client *Client) (err error) {
			if ctx.Err() != nil || !decided.CompareAndSwap(false, true) {
				return volume.NoEffect(context.Cause(ctx))
			}
			result, err = work(ctx, client)
			return err
		})
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		if decided.CompareAndSwap(false, true) {
			return none, volume.NoEffect(context.Cause(ctx))
		}
		return none, context.Cause(ctx)
	}
}

func (c Caller) run(ctx context.Context, call Call, work func(*Client) error) (err error) {
	var own *turn
	if call.Changes != (Image{}) {
		if own, err = awaitTurn(ctx, c.Host.Dir, call.Changes); err != nil {
			return volume.NoEffect(err)
		}
		defer own.end()
	}
	if call.Login == nil {
		return work(nil)
	}
	client, err := c.dial(ctx, call)
	if err != nil {
		return volume.NoEffect(err)
	}
	defer func() {
		if reusable(err) {
			idle.put(client, idleTime)
		} else {
			client.Close()
		}
	}()
	if own == nil {
		return work(client)
	}
	if err := c.succeed(own, client, call.Changes); err != nil {
		return volume.NoEffect(err)
	}
	err = work(client)
	if !TimedOut(err) {
		_ = own.setClient("") // at worst the next call blocklists a client that is done
	}
	return err
}

// reusable reports whether a call left its client sound. After any other error
// it may have a request outstanding, be blocklisted, or have outdated capabilities.
func reusable(err error) bool {
	return err == nil || !TimedOut(err) && (errors.Is(err, volume.ErrNotFound) || errors.Is(err, volume.ErrConflict) || errors.Is(err, syscall.ENOENT))
}

func (c Caller) dial(ctx context.Context, call Call) (*Client, error) {
	if err := Available(); err != nil {
		return nil, err
	}
	login, err := call.Login(ctx)
	if err != nil {
		return nil, err
	}
	if call.Fresh {
		return dialForCall(login, c.RequestTimeout(), new(idlePool))
	}
	return dialForCall(login, c.RequestTimeout(), &idle)
}

// succeed makes client the one that has the turn. If the one before was killed
// or timed out, its requests could still land, and its watch would make the
// image look used for half a minute. So it is cut off.
func (c Caller) succeed(own *turn, client *Client, image Image) error {
	if previous := own.client(); previous != "" && previous != client.Address() {
		if err := client.Evict(image, previous, Dead); errors.Is(err, volume.ErrUnavailable) {
			return err
		} else if err != nil {
			c.Host.Log.Warn("cannot blocklist an interrupted Ceph client", "client", previous, "error", err)
		}
	}
	return own.setClient(client.Address())
}

var errNotYet = errors.New("not yet")

// Await asks done until it says so or fails, or until ctx ends.
func Await(ctx context.Context, done func() (bool, error)) error {
	err := retry.On(ctx, longDeadline, errNotYet, func() error {
		if ok, err := done(); ok || err != nil {
			return err
		}
		return errNotYet
	})
	if errors.Is(err, errNotYet) {
		return cmp.Or(context.Cause(ctx), err)
	}
	return err
}

// TimedOut reports whether a request got no answer, and so may yet take effect.
func TimedOut(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout() && !errors.Is(err, volume.ErrNoEffect)
}

// HadEffect takes the mark of [volume.NoEffect] off an error, for a call that
// follows another's changes.
func HadEffect(err error) error {
	if !errors.Is(err, volume.ErrNoEffect) {
		return err
	}
	return unmarked{err}
}

type unmarked struct{ error }

func (e unmarked) Remedies() []volume.Remedy { return volume.Remedies(e.error) }

func (e unmarked) Is(target error) bool {
	return target != volume.ErrNoEffect && errors.Is(e.error, target)
}
