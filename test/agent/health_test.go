package agent

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
)

// wantDoctor checks doctor's exit status, and that one of its lines starts as the pattern says.
func wantDoctor(t *testing.T, n *berthcmd.Node, status int, line string) {
	t.Helper()
	if got := n.Try("doctor"); got.Status != status || !regexp.MustCompile("(?m)^"+line).MatchString(got.Stdout) {
		t.Errorf("want status %d and the line %q, got %+v", status, line, got)
	}
}

func TestDoctorFailsForAnUnhealthyPlugin(t *testing.T) {
	n := newNode(t, "plugins: {loop: {dir: $DIR/images}}")
	n.StartAgent()
	wantDoctor(t, n, 0, "plugin loop +ok")
	n.Write("images", "a file is in the way")
	wantDoctor(t, n, 1, "plugin loop +failed +.*images")
	n.Configure("plugin: {}")
	wantDoctor(t, n, 1, "configuration +failed +.*line 1")
}

func TestStateFileThatIsReadOnlyOrGoneIsNoticed(t *testing.T) {
	n := newNode(t, "")
	n.StartAgent()
	state := filepath.Join(n.Root, "state.db")
	want := func(healthy bool, text string) {
		t.Helper()
		status, metric, exit, line := http.StatusOK, 1.0, 0, "state +ok"
		if !healthy {
			status, metric, exit, line = http.StatusServiceUnavailable, 0, 1, "state +failed +.*"+text
		}
		if got, body := berthcmd.Request(t, n.Socket(), http.MethodGet, "/healthz", ""); got != status || !strings.Contains(body, text) {
			t.Errorf("/healthz says %d %s, want %d and %q", got, body, status, text)
		}
		wantSeries(t, scrape(t, n), map[string]float64{"berth_state_healthy": metric, "berth_catalog_healthy": 1})
		wantDoctor(t, n, exit, line)
	}

	want(true, "ok")
	berthcmd.Check(t, unix.Mount(state, state, "", unix.MS_BIND, ""))
	berthcmd.Check(t, unix.Mount("", state, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	want(false, "read-only")
	berthcmd.Check(t, unix.Unmount(state, unix.MNT_DETACH))
	want(true, "ok")
	berthcmd.Check(t, os.Remove(state))
	want(false, "`berth recover --rebuild`")
}
