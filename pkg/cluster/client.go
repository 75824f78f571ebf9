package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

// Etcd is a connection to a cluster's etcd. Its methods other than Close serve
// the manager, and are not for other callers.
type Etcd struct {
	config  Config
	tls     *tls.Config
	clock   clock.WithDelayedExecution
	members []*member
	// revision is one that etcd is known to have reached.
	revision atomic.Int64

	mu        sync.Mutex
	preferred preference
}

// preference names the member that is asked first, and that has the streams.
type preference struct {
	index int
	// lasts ends when another member is preferred.
	lasts context.Context
	end   context.CancelFunc
}

func newPreference(index int) preference {
	lasts, end := context.WithCancel(context.Background())
	return preference{index, lasts, end}
}

// New checks the configuration. It connects on first use, so that a node starts
// and keeps its mounts while etcd is down.
func New(config Config) (*Etcd, error) {
	secure, err := config.complete()
	if err != nil {
		return nil, err
	}
	e := &Etcd{config: config, clock: clock.RealClock{}, preferred: newPreference(rand.N(len(config.Endpoints)))}
	if secure {
		if e.tls, err = config.loadTLS(); err != nil {
			return nil, err
		}
	}
	for _, endpoint := range config.Endpoints {
		e.members = append(e.members, &member{etcd: e, endpoint: endpoint})
	}
	return e, nil
}

// Close ends the connection.
func (e *Etcd) Close() (err error) {
	for _, m := range e.members {
		err = errors.Join(err, m.close())
	}
	return err
}

func (e *Etcd) preference() preference {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.preferred
}

// prefer moves on from a member that failed, unless that has been done already.
func (e *Etcd) prefer(from, to int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if from != to && e.preferred.index == from {
		e.preferred.end()
		e.preferred = newPreference(to)
	}
}

// patience is how long one member gets to answer a commit or a renewal.
func (e *Etcd) patience() time.Duration { return min(e.config.Timeout, e.config.Lease) / 3 }
