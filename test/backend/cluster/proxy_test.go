//go:build backends && ceph

package cluster_test

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// linkState is what a proxy does with traffic.
type linkState int

const (
	open linkState = iota
	// stalled keeps what is sent, and delivers it late, as a partition does.
	stalled
	// unanswered delivers what the client sends, and keeps the answers.
	unanswered
	// broken ends every connection.
	broken
)

// proxy is one node's way to an etcd without TLS.
type proxy struct {
	url string
	// requests counts the gRPC calls sent, and received the bytes of the answers.
	requests, received atomic.Int64
	// lateResets gives the server a second to carry out a call that was cancelled.
	lateResets atomic.Bool

	mu      sync.Mutex
	changed *sync.Cond
	state   linkState
	conns   []net.Conn
}

func startProxy(t testing.TB, to string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	p := &proxy{url: "http://" + listener.Addr().String()}
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(func() {
		_ = listener.Close()
		p.set(broken)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client, to)
		}
	}()
	return p
}

func (p *proxy) set(state linkState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state = state; state == broken {
		for _, conn := range p.conns {
			_ = conn.Close()
		}
		p.conns = nil
	}
	p.changed.Broadcast()
}

func (p *proxy) serve(client net.Conn, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	p.mu.Lock()
	p.conns = append(p.conns, client, server)
	p.mu.Unlock()
	go func() {
		defer client.Close()
		_, _ = io.Copy(gate{p, client, &p.received, true}, server)
	}()
	p.countRequests(io.TeeReader(client, gate{p, server, new(atomic.Int64), false}))
}

// countRequests reads a client's HTTP/2 frames. Each call has one of type HEADERS.
func (p *proxy) countRequests(from io.Reader) {
	const preface, headers, reset = 24, 1, 3
	var frame [9]byte
	for skip := int64(preface); ; skip = int64(frame[0])<<16 | int64(frame[1])<<8 | int64(frame[2]) {
		if _, err := io.CopyN(io.Discard, from, skip); err != nil {
			return
		}
		if _, err := io.ReadFull(from, frame[:]); err != nil {
			return
		}
		if frame[3] == headers {
			p.requests.Add(1)
		} else if frame[3] == reset && p.lateResets.Load() {
			time.Sleep(time.Second)
		}
	}
}

// gate passes writes on while the proxy is open.
type gate struct {
	*proxy
	to      io.Writer
	bytes   *atomic.Int64
	answers bool
}

func (g gate) Write(data []byte) (int, error) {
	g.mu.Lock()
	for g.state == stalled || g.state == unanswered && g.answers {
		g.changed.Wait()
	}
	state := g.state
	g.mu.Unlock()
	if state == broken {
		return 0, net.ErrClosed
	}
	g.bytes.Add(int64(len(data)))
	return g.to.Write(data)
}
