package nfs

import (
	"errors"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestInit(t *testing.T) {
	for server, source := range map[string]string{"nas.example.com": "nas.example.com:/a", "::1": "[::1]:/a", "[::1]": "[::1]:/a"} {
		p := New(Config{Server: server, Export: "/a/"})
		if err := p.Init(volume.Host{}); err != nil || p.source != source {
			t.Errorf("%s: got %q and %v, want %q", server, p.source, err, source)
		}
	}
	with := func(option string) Config { return Config{Server: "nas", Export: "/a", MountOptions: []string{option}} }
	for _, config := range []Config{
		{}, {Server: "nas"}, {Server: "nas:/a", Export: "/a"}, {Server: "-nas", Export: "/a"}, {Server: "nas", Export: "a"},
		{Server: "nas", Export: "/a", Timeout: 30}, with("hard, bg"), with("vers=9"), with("bind"),
	} {
		if err := New(config).Init(volume.Host{}); !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("%+v: got %v", config, err)
		}
	}
}
