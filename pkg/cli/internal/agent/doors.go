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

	"google.golang.org/grpc"
)

// doors keeps the agent's listeners as a [Serve] says.
type doors struct {
	root             *socket      // at which commands look for the agent
	handler, plugins http.Handler // of the API, and of Docker's protocol
	driver           func() *grpc.Server
	log              *slog.Logger
	failed           func(error)

	serve                   Serve
	socket, docker, tcp     *door
	csi                     *csiDoor
	dockerSocket, csiSocket atomic.Pointer[socket]
	credentials             atomic.Pointer[credentials]
	closing                 sync.WaitGroup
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

	var root, docker, csi, tcp net.Listener
	defer func() {
		for _, listener := range []net.Listener{root, docker, csi, tcp} {
			if err != nil && listener != nil {
				_ = listener.Close()
			}
		}
	}()
	if d.socket == nil {
		if root, err = d.root.open(ctx); err != nil {
			return err
		}
	}
	movesDocker, movesTCP := serve.Docker != d.serve.Docker, serve.TCP.Address != d.serve.TCP.Address
	var dockerSocket *socket
	if movesDocker && serve.Docker != "" {
		dockerSocket = &socket{path: serve.Docker, makeDir: true, log: d.log}
		if docker, err = dockerSocket.open(ctx); err != nil {
			return fmt.Errorf("serve.docker: %w", err)
		}
	}
	movesCSI := serve.CSI != d.serve.CSI
	var csiSocket *socket
	if movesCSI && serve.CSI != "" {
		csiSocket = &socket{path: serve.CSI, makeDir: true, log: d.log}
		if csi, err = csiSocket.open(ctx); err != nil {
			return fmt.Errorf("serve.csi: %w", err)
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
		if err := d.root.share(gid); err != nil {
			d.log.Error("cannot give the socket to its group", "error", err)
		}
	}
	d.serve = serve
	if keys != nil {
		d.credentials.Store(keys)
	}
	if root != nil {
		d.socket = openDoor(impatient{root}, d.handler, d.log, d.failed)
	}
	if movesDocker {
		d.dockerSocket.Store(dockerSocket)
		d.retire(&d.docker)
	}
	if docker != nil {
		d.docker = openDoor(impatient{docker}, d.plugins, d.log, d.failed)
	}
	if movesCSI {
		d.csiSocket.Store(csiSocket)
		d.closing.Go(d.csi.close)
		d.csi = nil
	}
	if csi != nil {
		d.csi = openCSIDoor(csi, d.driver(), d.log, d.failed)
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

// lostSockets returns the paths that should lead to the agent and do not.
func (d *doors) lostSockets() (paths []string) {
	for _, s := range []*socket{d.root, d.dockerSocket.Load(), d.csiSocket.Load()} {
		if s != nil && !s.inPlace() {
			paths = append(paths, s.path)
		}
	}
	return paths
}

func (d *doors) retire(old **door) {
	d.closing.Go((*old).close)
	*old = nil
}

func (d *doors) close() {
	d.retire(&d.socket)
	d.retire(&d.docker)
	d.retire(&d.tcp)
	d.closing.Go(d.csi.close)
	d.closing.Wait()
}
