package unixsock

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

type peerKey struct{}

// WithPeer notes who is at the other end of a Unix connection, for [Peer]. It is an
// HTTP server's ConnContext.
func WithPeer(ctx context.Context, conn net.Conn) context.Context {
	socket, ok := conn.(syscall.Conn)
	if !ok || conn.LocalAddr().Network() != "unix" {
		return ctx
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // a closed connection makes no call
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				ctx = context.WithValue(ctx, peerKey{}, User(int(peer.Uid), int(peer.Pid)))
			}
		})
	}
	return ctx
}

// Peer returns the [User] that [WithPeer] noted, if any.
func Peer(ctx context.Context) string {
	peer, _ := ctx.Value(peerKey{}).(string)
	return peer
}

// User names a process's user, and the one who logged in if that differs, as under sudo.
func User(uid, pid int) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", pid))
	// A process with no login has the largest 32-bit number, which does not parse.
	if login, err := strconv.ParseUint(string(text), 10, 31); err == nil && int(login) != uid {
		return fmt.Sprintf("uid %d (login %d)", uid, login)
	}
	return fmt.Sprint("uid ", uid)
}
