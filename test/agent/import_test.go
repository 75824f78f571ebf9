package agent

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
)

const manifests = `kind: PersistentVolume
metadata: {name: pvc-1}
spec:
  capacity: {storage: 16Mi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: shop, name: db}
  persistentVolumeReclaimPolicy: Delete
  csi: {driver: test.csi.berth, volumeHandle: %q, volumeAttributes: %s}
---
kind: StorageClass
metadata: {name: shared}
provisioner: test.csi.berth
parameters: {csi.storage.k8s.io/fstype: ext4}
`

func TestImportManifests(t *testing.T) {
	n, _, config := newCSINode(t)
	seed(t, n, "old", "nas")
	old := n.Show("old")
	n.Run("unmount", "old", "--workload", "web", "--wait")
	n.Run("forget", "old")
	attributes, err := json.Marshal(old.Context)
	berthcmd.Check(t, err)
	text := fmt.Sprintf(manifests, old.Handle, attributes)
	file := n.Write("cluster.yaml", text)

	dryRun := n.Try("import", "-f", file, "--dry-run")
	berthcmd.WantText(t, dryRun.Stdout, "pvc-1", "would-import", "as db", "converted")
	berthcmd.WantText(t, dryRun.Stderr, "warning: PersistentVolume pvc-1: its reclaim policy is Delete")
	agent := n.StartAgent()
	if withAgent := n.Try("import", "-f", file, "--dry-run"); withAgent != dryRun || dryRun.Status != 0 || n.Run("ls", "-o", "json") != "[]" {
		t.Fatalf("a dry run gave %+v, and with an agent %+v", dryRun, withAgent)
	}

	printed := n.Run("import", "-f", file)
	berthcmd.WantData(t, n.Run("mount", "db", "--workload", "web"), "old")
	piped := n.Command("import", "-f", "-", "-o", "json")
	piped.Stdin = strings.NewReader(text)
	again, err := piped.Output()
	berthcmd.Check(t, err)
	berthcmd.WantText(t, string(again), `"result": "unchanged"`, `"volume": "db"`)

	_, pasted, _ := strings.Cut(printed, "configuration file:\n")
	n.Configure(config + pasted)
	berthcmd.WantText(t, agent.Reload(), "Reloaded")
	n.Run("create", "new", "--class", "shared", "--size", "16Mi")

	n.Run("unmount", "db", "--workload", "web", "--wait")
	if result := n.Try("delete", "db"); result.Status != 1 {
		t.Errorf("deleting a volume whose reclaim policy was Delete gave %+v", result)
	}
}

func TestImportExitStatus(t *testing.T) {
	n := newNode(t, "")
	n.Write("nfs.yaml", "{kind: PersistentVolume, metadata: {name: a}, spec: {nfs: {path: /a}}}")
	n.Write("other.yaml", `{kind: ConfigMap, metadata: {name: "\e[31m"}}`)
	berthcmd.Check(t, os.Truncate(n.Write("huge.yaml", ""), 1<<40))
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"-f other.yaml", 0, `\x1b[31m`},
		{"-f other.yaml -f nfs.yaml", 1, "its source is nfs"},
		{"-f huge.yaml", 1, "64 MiB"},
		{"-f absent.yaml", 1, "no such file"},
		{"-f .", 2, "is a folder"},
		{"-f nfs.yaml db", 2, "takes no NAME"},
		{"-f nfs.yaml --handle x", 2, "--handle has no use"},
		{"-f nfs.yaml --plugin none", 2, `no plugin "none"`},
	} {
		result := n.Try(append([]string{"import"}, strings.Fields(c.args)...)...)
		if result.Status != c.status || !strings.Contains(result.Stdout+result.Stderr, c.says) {
			t.Errorf("import %s gave %+v, want status %d and %q", c.args, result, c.status, c.says)
		}
	}
}
