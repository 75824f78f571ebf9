package agent

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// doors keeps the agent's listeners as a [Serve] says.
type doors struct {
	socketPath       string
	handler, plugins http.Handler // of the API, and of Docker's protocol
	log              *slog.Logger
	failed           func(error)

	serve               Serve
	socket, docker, tcp *door
	credentials         atomic.Pointer[credentials]
	closing             sync.WaitGroup
}

// change moves the doors to serve, if that can be done and accept then agrees.
// Otherwise nothing changes.
func (d *doors) change(ctx context.Context, serve Serve, accept func() error) (err error) {
	gid, err := lookUpGroup(serve.Group)
	if err != nil {
		return err
	}
	var keys *credentials
	if serve.TCP.Address != "" {
		if keys, err = loadCredentials(serve.TCP); err != nil {
			return err
		}
	}

	var socket, docker, tcp net.Listener
	defer func() {
		for _, listener := range []net.Listener{socket, docker, tcp} {
			if err != nil && listener != nil {
				_ = listener.Close()
			}
		}
	}()
	if d.socket == nil {
		if socket, err = listenUnix(ctx, d.socketPath); err != nil {
			return err
		}
	}
	movesDocker, movesTCP := serve.Docker != d.serve.Docker, serve.TCP.Address != d.serve.TCP.Address
	if movesDocker && serve.Docker != "" {
		if docker, err = listenUnix(ctx, serve.Docker); err != nil {
			return fmt.Errorf("serve.docker: %w", err)
		}
	}
	if movesTCP && serve.TCP.Address != "" {
		if tcp, err = new(net.ListenConfig).Listen(ctx, "tcp", serve.TCP.Address); err != nil {
			return fmt.Errorf("serve.tcp: %w", err)
		}
	}
	if err := accept(); err != nil {
		return err
	}

	if serve.Group != d.serve.Group {
		if err := share(d.socketPath, gid); err != nil {
			d.log.Error("cannot give the socket to its group", "error", err)
		}
	}
	d.serve = serve
	if keys != nil {
		d.credentials.Store(keys)
	}
	if socket != nil {
		d.socket = openDoor(impatient{socket}, d.handler, d.log, d.failed)
	}
	if movesDocker {
		d.retire(&d.docker)
	}
	if docker != nil {
		d.docker = openDoor(impatient{docker}, d.plugins, d.log, d.failed)
	}
	if movesTCP {
		d.retire(&d.tcp)
	}
	if tcp != nil {
		config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return d.credentials.Load().tls, nil }}
		d.tcp = openDoor(tls.NewListener(impatient{tcp}, config), guard(d.credentials.Load, d.handler), d.log, d.failed)
	}
	return nil
}

func (d *doors) retire(old **door) {
	d.closing.Go((*old).close)
	*old = nil
}

func (d *doors) close() {
	d.retire(&d.socket)
	d.retire(&d.docker)
	d.retire(&d.tcp)
	d.closing.Wait()
}
