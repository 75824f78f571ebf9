package agent

import (
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestScheduledSnapshotsAndTheirAge(t *testing.T) {
	n := newNode(t, "classes: {often: {plugin: loop, size: 16Mi, snapshots: {every: 1s, keep: 2}}}")
	defer n.StartAgent().Stop()
	n.Run("create", "plain", "--size", "16Mi")
	n.Run("create", "db", "--class", "often")
	testenv.Eventually(t, "the agent prunes a snapshot", func() bool { return strings.Contains(n.Run("events", "db"), "DeleteSnapshot") })
	berthcmd.WantText(t, n.Run("events", "db"), " timer ")
	series := scrape(t, n)
	age, found := series[`berth_volume_snapshot_age_seconds{plugin="loop",volume="db"}`]
	if _, other := series[`berth_volume_snapshot_age_seconds{plugin="loop",volume="plain"}`]; !found || other || age >= time.Since(n.Show("db").Created).Seconds()-1 {
		t.Errorf("db has the age %v (present: %t), and plain has one: %t", age, found, other)
	}
}
