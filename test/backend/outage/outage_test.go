//go:build backends

// Package outage_test checks what an agent tells its operators while etcd is down.
package outage_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run, agentproc.FetchModules)) }

func TestOutageShowsAndTheNodesMetricsStay(t *testing.T) {
	testenv.RequireRoot(t)
	etcd := rig.StartEtcd(t, rig.EtcdConfig{})
	n := berthcmd.New(t, fmt.Sprintf("cluster: {etcd: {endpoints: [%q], timeout: 1s}}", etcd.URL))
	n.StartAgent()
	n.Run("create", "db", "--size", "16Mi")
	n.Run("mount", "db", "--workload", "web")
	get := func(path string) string {
		status, text := berthcmd.Request(t, n.Socket(), http.MethodGet, path, "")
		return fmt.Sprint(status, " ", text)
	}
	berthcmd.WantText(t, get("/metrics"), "\nberth_catalog_healthy 1\n")

	etcd.Kill()
	const db = `{plugin="loop",volume="db"} `
	berthcmd.WantText(t, get("/metrics"), "\nberth_catalog_healthy 0\n", "\nberth_state_healthy 1\n", `berth_plugin_healthy{plugin="loop"} 1`,
		"berth_volume_healthy"+db+"1", "berth_volume_claims"+db+"1", "berth_volume_used_bytes"+db, "berth_volume_size_bytes"+db)
	berthcmd.WantText(t, get("/healthz"), "200 degraded: the cluster's catalog")
	if got := n.Try("doctor"); got.Status != 1 || !regexp.MustCompile(`(?m)^state +ok.*\ncluster +failed +.*etcd.*\nplugin loop +ok`).MatchString(got.Stdout) {
		t.Errorf("doctor: %+v", got)
	}

	etcd.Start()
	testenv.Eventually(t, "/healthz is ok", func() bool { return get("/healthz") == "200 ok\n" })
	n.Run("doctor")
	n.Run("drain")
}
