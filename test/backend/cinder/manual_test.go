//go:build backends && ceph

package cinder_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// TestManual runs the examples of docs/cinder.md with no HOME, as under systemd.
// Only their addresses, the account and the place of /etc/berth are the test's.
func TestManual(t *testing.T) {
	t.Parallel()
	p, dir := newProject(t), testenv.Dir(t)
	server, old := p.createServer(), p.createVolume(volumes.CreateOpts{})
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"uuid": %q}`, server) }))
	defer metadata.Close()
	local := strings.NewReplacer(
		"https://keystone.example.com:5000/v3", keystoneURL, "my-user", p.Name, "my-project", p.Name, "my-password", p.Password,
		"/etc/berth", dir, "attach: nova", fmt.Sprintf("attach: nova, metadataUrl: %q, configDrive: %q", metadata.URL, t.TempDir()))
	example := func(lang, text string) manual.Block {
		block := manual.Find(t, "docs/cinder.md", lang, text)
		block.Text = local.Replace(block.Text)
		return block
	}
	save := func(name, text string) { check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	check(t, os.Symlink(testenv.Binary(t), filepath.Join(dir, "berth")))
	shell := func(root string, block manual.Block) {
		t.Helper()
		cmd := block.Command()
		cmd.Dir = dir
		cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "VOLUME_ID=" + old,
			"BERTH_ROOT=" + filepath.Join(dir, root), "BERTH_CONFIG=" + filepath.Join(dir, "config.yaml")}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s:%d: %v\n%s", block.Page, block.Line, err, output)
		}
	}
	only := func(name string) volumes.Volume {
		found := must(volumes.ExtractVolumes(must(volumes.List(p.cinder, volumes.ListOpts{Name: name}).AllPages(ctx(t))).get(t))).get(t)
		if len(found) != 1 {
			t.Fatalf("Cinder has %d volumes named %s", len(found), name)
		}
		return found[0]
	}

	save("clouds.yaml", example("yaml", "clouds:").Text)
	save("config.yaml", example("yaml", "attach: nova").Text)
	shell("server", example("sh", "berth import"))
	if db := only("db"); db.Size != 10 || db.VolumeType != "ssd" || db.Metadata["team"] != "db" {
		t.Fatalf("the class made %+v", db)
	}

	save("config.yaml", example("yaml", "attach: direct").Text)
	save("ceph.key", backend.Ceph.UserKey)
	shell("metal", example("sh", "berth mount"))
	p.wantFree(only("logs").ID)
}
