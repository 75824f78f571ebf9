package ceph

import (
	"errors"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// forgetfulMonitors agree to every command, and keep no blocklist.
type forgetfulMonitors struct{ library }

func (forgetfulMonitors) monitorCommand([]byte) ([]byte, error) { return []byte("[]"), nil }

func TestEvictChecksTheBlocklist(t *testing.T) {
	client := &Client{library: forgetfulMonitors{}}
	if err := client.Evict(Image{}, "192.0.2.1:0/7", MaybeAlive); !errors.Is(err, volume.ErrUnavailable) {
		t.Fatalf("a client that is not listed passes for fenced: %v", err)
	}
}
