// Package agent tests "berth agent" and "berth import -f" as processes.
package agent

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// newNode lets the test run beside the others.
func newNode(t *testing.T, config string) *berthcmd.Node {
	t.Helper()
	t.Parallel()
	return berthcmd.New(t, config)
}

// newCSINode has the plugin "nas" besides "loop".
func newCSINode(t *testing.T) (*berthcmd.Node, *csitest.Backend, string) {
	t.Helper()
	t.Parallel()
	backend := csitest.New(t, csitest.Options{})
	config := fmt.Sprintf("plugins:\n  nas: {type: csi, endpoint: %q, retryFor: 10ms}\n", backend.Start("node-1").Endpoint)
	return berthcmd.New(t, config), backend, config
}

// seed makes and mounts a volume whose data is its name, and returns the path.
func seed(t *testing.T, n *berthcmd.Node, name, plugin string) string {
	t.Helper()
	n.Run("create", name, "--size", "16Mi", "--plugin", plugin)
	path := n.Run("mount", name, "--workload", "web")
	berthcmd.PutData(t, path, name)
	return path
}

// scrape returns each series' value by its name and labels.
func scrape(t *testing.T, n *berthcmd.Node) map[string]float64 {
	t.Helper()
	status, text := berthcmd.Request(t, n.Socket(), http.MethodGet, "/metrics", "")
	if status != http.StatusOK {
		t.Fatalf("metrics: %d %s", status, text)
	}
	series := map[string]float64{}
	for line := range strings.Lines(text) {
		if name, value, _ := strings.Cut(line, " "); name != "#" {
			series[name], _ = strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return series
}

func wantSeries(t *testing.T, got, want map[string]float64) {
	t.Helper()
	for name, value := range want {
		if have, ok := got[name]; !ok || have != value {
			t.Errorf("%s is %v (present: %t), want %v", name, have, ok, value)
		}
	}
}

func health(t *testing.T, n *berthcmd.Node) int {
	t.Helper()
	status, _ := berthcmd.Request(t, n.Socket(), http.MethodGet, "/healthz", "")
	return status
}
