package main

import (
	"context"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/peer"
)

// callerListener gives each connection an address that leads back to it.
type callerListener struct{ net.Listener }

func (l callerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &caller{conn}, nil
}

// caller is a connection that is its own remote address.
type caller struct{ net.Conn }

func (c *caller) RemoteAddr() net.Addr { return c }
func (*caller) Network() string        { return "unix" }
func (*caller) String() string         { return "caller" }

func callerOf(ctx context.Context) *caller {
	p, _ := peer.FromContext(ctx)
	return p.Addr.(*caller)
}

// flights holds the context of the call in flight for each volume.
type flights struct{ byVolume sync.Map }

// enter admits a call once the volume has no other, or gives up after a while.
// It is the caller's fault if that other is its own and it still waits for it.
func (f *flights) enter(ctx context.Context, volume string) (admitted, callersFault bool) {
	for deadline := time.Now().Add(30 * time.Second); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		other, busy := f.byVolume.LoadOrStore(volume, ctx)
		if !busy {
			return true, false
		}
		if earlier := other.(context.Context); earlier.Err() == nil && callerOf(earlier) == callerOf(ctx) {
			return false, ctx.Err() == nil
		}
	}
	return false, false
}

func (f *flights) leave(volume string) { f.byVolume.Delete(volume) }
