package api

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/unixsock"
	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
)

// Serve serves the API of m on the socket in its root, so that the berth command and
// package client work beside the program that has the root open. Only that program's
// user can connect. Serve returns nil once ctx ends, which also cancels the calls
// under way. End it before closing m.
func Serve(ctx context.Context, m *manager.Manager) error {
	listener, err := unixsock.Listen(context.WithoutCancel(ctx), filepath.Join(m.Root(), wire.Socket))
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           New(m),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       unixsock.WithPeer,
		ReadHeaderTimeout: 5 * time.Second,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
