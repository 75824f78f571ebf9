package agent

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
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

func TestAFollowerIsToldOfTheStopAndDoesNotDelayIt(t *testing.T) {
	n := newNode(t, "")
	agent := n.StartAgent()
	n.Run("delete", "db")
	c, err := client.Open(t.Context(), client.Config{Address: n.Socket()})
	berthcmd.Check(t, err)
	for _, err = range c.Events(t.Context(), manager.EventsRequest{Follow: true}) {
		if start := time.Now(); err == nil {
			if agent.Stop(); time.Since(start) >= 5*time.Second {
				t.Error("the agent gave the stream the time that a call gets to finish")
			}
		}
	}
	if !errors.Is(err, volume.ErrUnavailable) || !strings.Contains(err.Error(), "stopping") {
		t.Errorf("the stream ended with %v", err)
	}
}
