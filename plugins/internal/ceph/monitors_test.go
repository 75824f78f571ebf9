package ceph

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestReachPassesOverNamesThatDoNotResolve(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "ceph v2\n")
			_ = conn.Close()
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	lookUp := func(ctx context.Context, _, host string) ([]netip.Addr, error) {
		switch host {
		case "gone":
			return nil, errors.New("no such host")
		case "silent":
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return []netip.Addr{netip.MustParseAddr("::ffff:127.0.0.1")}, nil
	}

	got, err := reach([]string{"gone", "silent", "v2:mon:" + port, "v2:alias:" + port}, time.Hour, lookUp)
	if !slices.Equal(got, []string{"v2:127.0.0.1:" + port}) || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	_, err = reach([]string{"gone"}, time.Hour, lookUp)
	if !errors.Is(err, volume.ErrUnavailable) || !strings.Contains(err.Error(), "gone (the name does not resolve)") {
		t.Errorf("got %v", err)
	}
}
