package agent

import (
	"regexp"
	"testing"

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
