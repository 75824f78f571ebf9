package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/unixsock"
	"github.com/berth-volumes/berth/pkg/internal/wire"
)

const (
	headerTimeout  = 5 * time.Second
	requestTimeout = 10 * time.Second
	// writeTimeout is for each write, as a reply may be minutes in coming.
	writeTimeout = 30 * time.Second
	idleTimeout  = 2 * time.Minute
	// stopGrace is how long requests in flight get to finish.
	stopGrace = 5 * time.Second
)

// door is one listener and the server on it.
type door struct {
	listener net.Listener
	server   *http.Server
	cancel   context.CancelFunc
}

// openDoor serves until the door is closed. Failed is told if it stops sooner.
func openDoor(listener net.Listener, handler http.Handler, log *slog.Logger, failed func(error)) *door {
	ctx, cancel := context.WithCancel(context.Background())
	stopping, stop := context.WithCancel(ctx)
	d := &door{listener: listener, cancel: cancel, server: &http.Server{
		BaseContext:       func(net.Listener) context.Context { return wire.WithStopping(ctx, stopping) },
		ConnContext:       unixsock.WithPeer,
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}}
	d.server.RegisterOnShutdown(stop)
	go func() {
		if err := d.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			failed(err)
		}
	}()
	log.Info("listening", "address", listener.Addr().String())
	return d
}

// close lets requests finish for a while, and then cancels them. A nil door is
// already closed.
func (d *door) close() {
	if d == nil {
		return
	}
	working, stop := context.WithTimeout(context.Background(), stopGrace)
	defer stop()
	context.AfterFunc(working, d.cancel)
	// Cancelled requests get a moment more, to send their replies.
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace+time.Second)
	defer cancel()
	if d.server.Shutdown(ctx) != nil {
		_ = d.server.Close()
	}
	_ = d.listener.Close() // in case Serve has not begun
}

// impatient drops clients that stop reading their replies.
type impatient struct{ net.Listener }

func (l impatient) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return impatientConn{conn.(stream)}, nil
}

// stream is a TCP or Unix connection. The server half-closes it, so that a
// client that is still sending gets to read its refusal.
type stream interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

type impatientConn struct{ stream }

func (c impatientConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.stream.Write(p)
}
