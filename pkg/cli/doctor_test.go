package cli

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// ailing is a plugin whose node has a warning, and whose backend is as a test says.
type ailing struct {
	faulty
	health *error
}

func (p ailing) CheckHealth(context.Context, volume.CheckHealthRequest) error { return *p.health }

func (ailing) CheckNode(context.Context, volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	return volume.CheckNodeResult{Checks: []volume.Check{{Name: "mapper", Status: volume.CheckWarning, Detail: "it is slow"}}}, nil
}

func TestDoctorAsksTheBackendsWhateverTheRoot(t *testing.T) {
	var health error
	plugin := ailing{faulty{name: "san"}, &health}
	kind := Type("san", func(struct{ Name string }) ailing { return plugin })
	root := filepath.Join(t.TempDir(), "root")
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	doctor := func(status int, lines ...string) {
		t.Helper()
		var out bytes.Buffer
		if got := execute([]PluginType{kind}, []string{"--root", root, "--config", os.DevNull, "doctor"}, &out, &out); got != status {
			t.Errorf("status %d, want %d:\n%s", got, status, &out)
		}
		for _, line := range append(lines, "mapper +warning +it is slow") {
			if !regexp.MustCompile("(?m)^" + line).Match(out.Bytes()) {
				t.Errorf("no line matches %q:\n%s", line, &out)
			}
		}
	}
	bothHealths := func(status int, lines ...string) {
		t.Helper()
		health = nil
		doctor(status, append(lines, "plugin san +ok")...)
		health = errors.New("the key is wrong")
		doctor(1, append(lines, "plugin san +failed +.*the key is wrong")...)
	}

	bothHealths(0)
	if _, err := os.Stat(root); !os.IsNotExist(err) {
		t.Errorf("doctor made the root: %v", err)
	}
	m, err := manager.Open(t.Context(), manager.Config{Root: root, Plugins: []volume.Plugin{plugin}})
	if err != nil {
		t.Fatal(err)
	}
	bothHealths(0, "state +warning +.*no agent answers at .*berth.sock")
	if err := m.Close(); err != nil {
		t.Fatal(err)
	}
	bothHealths(0, "state +ok +stored format 1$")
	if err := os.Remove(filepath.Join(root, "state.db")); err != nil {
		t.Fatal(err)
	}
	bothHealths(1, "state +failed +.*berth recover --rebuild")
	if left, err := os.ReadDir(scratch); len(left) > 0 || err != nil {
		t.Errorf("doctor left %v: %v", left, err)
	}
}
