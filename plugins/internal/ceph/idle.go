package ceph

import (
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// idleTime is how long a connection waits for the next call. Making one costs
// more than most calls do, and one operation makes several calls.
const idleTime = 5 * time.Second

// route is all that a connection was made with.
type route struct {
	monitors, user string
	key            Key
	options        string
	timeout        time.Duration
}

// idlePool holds the connections that no call is using.
type idlePool struct {
	mu      sync.Mutex
	clients []*Client
}

var idle idlePool

// put takes over a client that has no request outstanding, and closes it
// after linger unless a call takes it.
func (p *idlePool) put(client *Client, linger time.Duration) {
	client.leavePlaces()
	entry := *client // a copy, so that the timer of an earlier stay cannot end this one
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clients = append(p.clients, &entry)
	clock.RealClock{}.AfterFunc(linger, func() {
		if p.remove(func(c *Client) bool { return c == &entry }) != nil {
			entry.Close()
		}
	})
}

// take returns a connection that knows all that a new one would, or nil.
func (p *idlePool) take(r route) library {
	client := p.remove(func(c *Client) bool { return c.route == r })
	if client == nil {
		return nil
	}
	// An OSD honours a blocklist entry before it serves a client that knows of it.
	if client.awaitLatestMap() != nil {
		client.Close()
		return nil
	}
	return client.library
}

// remove takes out the newest client that matches, so that spare ones expire.
func (p *idlePool) remove(match func(*Client) bool) *Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, client := range slices.Backward(p.clients) {
		if match(client) {
			p.clients = slices.Delete(p.clients, i, i+1)
			return client
		}
	}
	return nil
}
