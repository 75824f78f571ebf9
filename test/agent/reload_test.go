package agent

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestReloadAppliesChangesAndKeepsUnchangedPlugins(t *testing.T) {
	n, backend, config := newCSINode(t)
	agent := n.StartAgent()
	path := seed(t, n, "db", "nas")
	calls := len(backend.Calls())

	n.Configure(config + "  extra: {type: loop}\nclasses: {small: {plugin: extra, size: 24Mi}}\ndefaultClass: small\nserve: {docker: $DIR/docker.sock}\n")
	berthcmd.WantText(t, agent.Reload(), "Reloaded")
	n.Run("create", "new")
	if v := n.Show("new"); v.Plugin != "extra" || v.Size != 24<<20 {
		t.Errorf("the new default class gave %+v", v)
	}
	if status, reply := berthcmd.Request(t, n.Dir+"/docker.sock", http.MethodPost, "/Plugin.Activate", ""); status != http.StatusOK {
		t.Errorf("Docker's socket answers %d %s", status, reply)
	}
	// A new instance would introduce itself to the driver again.
	n.Run("create", "second", "--plugin", "nas", "--size", "16Mi")
	if since := backend.Calls()[calls:]; slices.Contains(since, "GetPluginInfo") {
		t.Errorf("the unchanged plugin called %v", since)
	}

	n.Run("delete", "new")
	n.Configure(strings.Replace(config, "10ms", "20ms", 1))
	berthcmd.WantText(t, agent.Reload(), "Reloaded")
	n.Run("create", "third", "--plugin", "nas", "--size", "16Mi")
	if since := backend.Calls()[calls:]; !slices.Contains(since, "GetPluginInfo") {
		t.Errorf("the changed plugin called only %v", since)
	}
	testenv.Eventually(t, "Docker's socket is gone", func() bool {
		_, err := os.Stat(n.Dir + "/docker.sock")
		return os.IsNotExist(err)
	})
	berthcmd.WantData(t, path, "db")
	n.Run("unmount", "db", "--workload", "web", "--wait")
}

func TestBadReloadKeepsAllOfTheOldConfiguration(t *testing.T) {
	n := newNode(t, "classes: {small: {plugin: loop, size: 16Mi}}")
	agent := n.StartAgent()
	precious := n.Write("precious.sock", "not a socket")
	for config, cause := range map[string]string{
		"classes: [": "YAML",
		"clases: {}": "clases",
		"cluster: {etcd: {endpoints: ['unix://$DIR/etcd.sock']}}": "cluster cannot change",
		"node: renamed":                       "restart",
		"secrets: {dir: /elsewhere}":          "restart",
		"serve: {docker: $DIR/precious.sock}": "not a socket",
		"serve: {tcp: {address: '127.0.0.1:0', cert: none, key: none, tokenFile: none}}": "serve.tcp",
		"plugins: {nas: {type: csi, endpoint: nowhere}}\nserve: {docker: $DIR/new.sock}": "endpoint",
	} {
		n.Configure(config)
		berthcmd.WantText(t, agent.Reload(), "Kept the old configuration", cause)
		n.Run("create", "db", "--class", "small")
		n.Run("delete", "db")
	}
	berthcmd.WantText(t, agent.Log(), "kept the old configuration")
	wantSeries(t, scrape(t, n), map[string]float64{"berth_config_reload_successful": 0})
	if _, err := os.Stat(n.Dir + "/new.sock"); !os.IsNotExist(err) {
		t.Errorf("a refused configuration left its socket (%v)", err)
	}
	if text, _ := os.ReadFile(precious); string(text) != "not a socket" {
		t.Errorf("the file in the socket's place became %q", text)
	}
}
