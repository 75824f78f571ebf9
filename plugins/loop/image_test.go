package loop

import (
	"errors"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestBadInput(t *testing.T) {
	host := volume.Host{Dir: t.TempDir()}
	if err := New(Config{Dir: "relative"}).Init(host); !errors.Is(err, volume.ErrInvalid) {
		t.Errorf("relative dir: got %v", err)
	}
	plugin := New(Config{})
	if err := plugin.Init(host); err != nil {
		t.Fatal(err)
	}
	for _, req := range []volume.ProvisionRequest{
		{Tags: volume.Tags{Token: "../t", Name: "a"}, Size: 1},
		{Tags: volume.Tags{Token: "t", Name: "../a"}, Size: 1},
		{Tags: volume.Tags{Token: "t", Name: "a"}, Size: 1<<63 - 1},
		{Tags: volume.Tags{Token: "t", Name: "a"}},
	} {
		if _, err := plugin.Provision(t.Context(), req); !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("%+v: got %v", req, err)
		}
	}
}
