package logged_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/docs/example/logged"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/loop"
)

func TestMain(m *testing.M) { volumetest.Main(m) }

func TestTheWrapperKeepsEveryAbility(t *testing.T) {
	inner := loop.New(loop.Config{})
	got, want := volume.Capabilities(logged.Plugin{Plugin: inner}, volume.Info{}), volume.Capabilities(inner, volume.Info{})
	if !slices.Equal(got, want) {
		t.Fatalf("the wrapper can %v, want %v", got, want)
	}
}

func TestConformance(t *testing.T) {
	var lines strings.Builder
	log := slog.New(slog.NewTextHandler(&lines, nil))
	volumetest.Run(t, volumetest.Config{Size: 16 << 20, New: func() volume.Plugin {
		return logged.Plugin{Plugin: loop.New(loop.Config{}), Log: log}
	}})
	if !strings.Contains(lines.String(), `msg="set up"`) {
		t.Fatal("the wrapper logged nothing")
	}
}
