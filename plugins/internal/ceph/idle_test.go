package ceph

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// connection has only what the pool calls.
type connection struct {
	library
	broken error
	closed chan struct{}
}

func (c *connection) leavePlaces()          {}
func (c *connection) awaitLatestMap() error { return c.broken }
func (c *connection) Close()                { close(c.closed) }

func TestIdleConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool idlePool
		own, rotated := route{user: "a", key: "old"}, route{user: "a", key: "new"}
		conn := &connection{closed: make(chan struct{})}
		client := &Client{library: conn, route: own}

		pool.put(client, time.Minute)
		if pool.take(rotated) != nil || pool.take(own) != conn || pool.take(own) != nil {
			t.Fatal("want the connection once, and for its own key only")
		}
		time.Sleep(time.Second)
		pool.put(client, time.Minute)
		start := time.Now()
		if <-conn.closed; time.Since(start) != time.Minute || pool.take(own) != nil {
			t.Fatalf("closed after %s, or handed out afterwards", time.Since(start))
		}

		conn = &connection{broken: syscall.ESHUTDOWN, closed: make(chan struct{})}
		pool.put(&Client{library: conn, route: own}, time.Minute)
		if pool.take(own) != nil {
			t.Fatal("handed out a broken connection")
		}
		<-conn.closed
	})
}
