//go:build backends

package containers

import (
	"regexp"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// TestManual runs the page's examples, with busybox in place of each image.
func TestManual(t *testing.T) {
	testenv.RequireTools(t, "docker-compose")
	agent := agentproc.New(t, manual.Find(t, page, "yaml", "serve:").Text)
	n := node{engine: startDocker(t), agent: agent}
	n.do("tag", image, "busybox")
	n.do("tag", image, "postgres")
	for _, block := range manual.Blocks(t, page) {
		if block.Lang == "sh" {
			n.must(n.exec(block.Command().Args...))
		}
	}

	n.write("compose.yaml", manual.Find(t, page, "yaml", "services:").Text)
	n.write("offline.yaml", "services: {db: {network_mode: none}}")
	n.want(n.must(n.exec("docker-compose", "-p", "shop", "-f", "compose.yaml", "-f", "offline.yaml",
		"run", "--rm", "-T", "db", "stat", "-c", "%u:%g %a", "/var/lib/postgresql/data")), "999:999 700")
	n.wantState("shop_db", manager.StateCreated)

	// The oldest Podman that is tested has no Quadlet, so this makes the volume unit's command.
	unit := manual.Find(t, page, "ini", "[Volume]").Text
	key := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)[1]
	}
	startPodman(t).do(strings.Fields("volume create --driver " + key("Driver") + " " + key("PodmanArgs") + " " + key("VolumeName"))...)
	if v := n.show(key("VolumeName")); v.Size != 20<<30 {
		t.Errorf("the unit made %+v", v)
	}
}
