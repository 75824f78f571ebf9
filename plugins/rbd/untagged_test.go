//go:build !ceph

package rbd

import (
	"errors"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestBuildWithoutCephSaysHowToGetOne(t *testing.T) {
	p := New(Config{Monitors: []string{"192.0.2.1"}})
	if err := p.Init(volume.Host{Dir: t.TempDir()}); err != nil {
		t.Fatal("the plugin would keep the manager from opening:", err)
	}
	_, prepareErr := p.Prepare(t.Context(), volume.PrepareRequest{Size: 1})
	_, connectErr := p.Connect(t.Context(), volume.ConnectRequest{Volume: volume.Volume{Handle: "rbd/db"}})
	for _, err := range []error{prepareErr, connectErr, p.CheckHealth(t.Context(), volume.CheckHealthRequest{})} {
		if !errors.Is(err, volume.ErrUnsupported) || !strings.Contains(err.Error(), "-tags ceph") {
			t.Errorf("got %v", err)
		}
	}
}
