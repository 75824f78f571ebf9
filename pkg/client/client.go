// Package client calls a Berth agent. A [Client] has the methods of
// [manager.Manager] that make sense from afar, with the same requests and
// results, and errors of the same text, classes and remedies. A method or a field
// that an agent of an earlier release lacks gets [volume.ErrUnsupported].
package client

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// ErrNoAgent is a [volume.ErrUnavailable]: nothing listens at the address.
var ErrNoAgent = volume.Errorf(volume.ErrUnavailable, "no agent is running")

const connectTimeout = 30 * time.Second

// Config is the argument of [Open].
type Config struct {
	// Address is a socket, as unix://PATH or an absolute path, or
	// https://HOST:PORT.
	Address string
	// Token, if set, is sent as a bearer token.
	Token string
	// TLS gives the authorities and the client certificate for an https
	// address. Without it, the system's authorities are trusted.
	TLS *tls.Config
}

// Client is a connection to one agent. It is safe for concurrent use.
// Cancelling a call's context cancels the call in the agent.
type Client struct {
	address   string
	base      string // the URL that paths are added to
	token     string
	agent     wire.NodeResult
	transport *http.Transport
}

// Open connects to an agent. It fails with [ErrNoAgent] if none listens.
func Open(ctx context.Context, config Config) (*Client, error) {
	dialer := &net.Dialer{Timeout: connectTimeout}
	c := &Client{
		address: config.Address,
		token:   config.Token,
		transport: &http.Transport{
			DialContext:         dialer.DialContext,
			TLSClientConfig:     config.TLS.Clone(),
			TLSHandshakeTimeout: connectTimeout,
			// A call is not repeated, so it must not meet a connection that the
			// agent is just closing for being idle.
			IdleConnTimeout:       2 * time.Second,
			ExpectContinueTimeout: connectTimeout,
		},
	}
	if socket, ok := strings.CutPrefix(config.Address, "unix://"); ok && socket != "" || strings.HasPrefix(socket, "/") {
		c.address, c.base = socket, "http://berth"
		c.transport.DisableKeepAlives = true // connecting is cheap, and survives a restart of the agent
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialSocket(ctx, dialer, socket)
		}
	} else {
		u, err := url.Parse(config.Address)
		if err != nil || u.Host == "" || "https://"+u.Host != strings.TrimSuffix(config.Address, "/") {
			// The address stays out of the message: it may hold a password.
			return nil, volume.Errorf(volume.ErrInvalid, "the agent's address must be unix://PATH or https://HOST:PORT")
		}
		c.base = "https://" + u.Host
	}
	hello, err := call[wire.NodeResult](ctx, c, "Node", struct{}{})
	if err != nil {
		c.transport.CloseIdleConnections()
		return nil, err
	}
	c.agent = hello
	return c, nil
}

// dialSocket waits while the socket's backlog is full, which a unix socket
// reports at once where TCP would retry.
func dialSocket(ctx context.Context, dialer *net.Dialer, socket string) (conn net.Conn, err error) {
	err = retry.On(ctx, connectTimeout, syscall.EAGAIN, func() (err error) {
		conn, err = dialer.DialContext(ctx, "unix", socket)
		return err
	})
	return conn, err
}

// Node returns the name of the agent's node.
func (c *Client) Node() string { return c.agent.Node }

// Root returns the path of the agent's root, on its node.
func (c *Client) Root() string { return c.agent.Root }

// Close drops the client's idle connections. The agent runs on.
func (c *Client) Close() error {
	c.transport.CloseIdleConnections()
	return nil
}
