package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"

	"google.golang.org/grpc"
)

// csiDoor is a [door] for gRPC.
type csiDoor struct {
	listener net.Listener
	server   *grpc.Server
}

func openCSIDoor(listener net.Listener, server *grpc.Server, log *slog.Logger, failed func(error)) *csiDoor {
	go func() {
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			failed(err)
		}
	}()
	log.Info("listening", "address", listener.Addr().String())
	return &csiDoor{listener, server}
}

// close lets calls finish for a while. Those that remain end with their connections, or with the manager.
func (d *csiDoor) close() {
	if d == nil {
		return
	}
	working, finished := context.WithTimeout(context.Background(), stopGrace)
	go func() {
		defer finished()
		d.server.GracefulStop()
	}()
	<-working.Done()
	go d.server.Stop()     // it would wait for GracefulStop, and so for a long copy
	_ = d.listener.Close() // in case Serve has not begun
}
