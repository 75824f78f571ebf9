//go:build backends && ceph

// Package manual_test runs the manual's examples that need Ceph or etcd, and
// belong to no plugin's page. It changes only the servers' addresses in them.
package manual_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run)) }

func TestManual(t *testing.T) {
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "ceph-mon", "ceph-osd", "rbd")
	ceph, err := rig.StartCeph(rig.CephConfig{})
	berthcmd.Check(t, err)
	t.Cleanup(ceph.Stop)
	key, err := ceph.Run("ceph", "auth", "get-or-create-key", "client.berth", "mon", "profile rbd", "osd", "profile rbd pool=rbd")
	berthcmd.Check(t, err)

	t.Run("cluster", func(t *testing.T) { takeOver(t, ceph) })
	t.Run("rexray", func(t *testing.T) { moveFromREXRay(t, ceph) })
	t.Run("kubernetes", func(t *testing.T) { importFromCephCSI(t, ceph, strings.TrimSpace(key)) })
}

// cephMachine returns a machine where Ceph's own commands work, as the admin.
func cephMachine(t *testing.T, ceph *rig.Ceph) *manual.Machine {
	t.Helper()
	m := manual.NewMachine(t)
	m.Write("/etc/ceph/ceph.conf", fmt.Sprintf("[global]\nmon_host = v2:%s\n[client.admin]\nkey = %s\n", ceph.Monitors[0], ceph.AdminKey))
	return m
}

// replace fails the test if the text lacks old.
func replace(t *testing.T, text, old, with string) string {
	t.Helper()
	berthcmd.WantText(t, text, old)
	return strings.ReplaceAll(text, old, with)
}

func takeOver(t *testing.T, ceph *rig.Ceph) {
	config := manual.Find(t, "docs/cluster.md", "yaml", "node: worker-1").Text
	config = replace(t, config, "10.0.0.1:3300", ceph.Monitors[0])
	config = replace(t, config, "https://10.0.0.5:2379", rig.StartEtcd(t, rig.EtcdConfig{}).URL)
	machines := map[string]*manual.Machine{}
	for _, name := range []string{"worker-1", "worker-2"} {
		m := cephMachine(t, ceph)
		m.Run(manual.Find(t, "docs/configuration.md", "sh", "ceph auth").Text)
		m.Run(`[ "$(stat -c %a /etc/berth/secrets/ceph-user{,/key} | xargs)" = '700 600' ]`)
		m.Write("/etc/berth/config.yaml", replace(t, config, "worker-1", name))
		t.Cleanup(func() { m.Run("berth drain") })
		machines[name] = m
	}

	const file = "/var/lib/berth/workloads/web/volumes/ceph/db/file"
	for line := range strings.Lines(manual.Find(t, "docs/cluster.md", "sh", "--take-over").Text) {
		name, command, _ := strings.Cut(line, "$ ")
		if machines[name] == nil {
			t.Fatalf("%q starts with no node's prompt", line)
		}
		if strings.Contains(command, "--take-over") {
			machines["worker-1"].Run("echo kept >" + file + "; sync " + file)
		}
		if out := machines[name].Run(command); strings.HasPrefix(command, "berth ls") {
			berthcmd.WantText(t, out, "db", "worker-1", "web")
		}
	}
	machines["worker-2"].Run("grep -x kept " + file)
}

func moveFromREXRay(t *testing.T, ceph *rig.Ceph) {
	m := cephMachine(t, ceph)
	m.Run(manual.Find(t, "docs/configuration.md", "sh", "ceph auth").Text)
	m.Run("mkdir -p files/data; touch files/data/kept; mkfs.ext4 -q -d files seed.img 16M; rbd import --no-progress seed.img rbd/db")
	config := manual.Find(t, "docs/importing.md", "yaml", "rexray.sock").Text
	m.Write("/etc/berth/config.yaml", replace(t, config, "10.0.0.1:3300", ceph.Monitors[0]))
	m.StartAgent()
	t.Cleanup(func() { m.Run("berth drain") })
	berthcmd.WantText(t, m.Run(manual.Find(t, "docs/importing.md", "sh", "berth discover").Text), "\nkept\n")
}

const (
	imageID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"

	// objects are what a cluster with ceph-csi holds. They take the user's key.
	objects = `
kind: List
items:
- {kind: Secret, metadata: {name: csi, namespace: storage}, stringData: {userID: berth, userKey: "%s"}}
- kind: PersistentVolume
  metadata: {name: pvc-1}
  spec:
    claimRef: {name: data, namespace: shop}
    csi:
      driver: rbd.csi.ceph.com
      volumeHandle: 0001-0004-main-0000000000000001-` + imageID + `
      nodeStageSecretRef: {name: csi, namespace: storage}
      volumeAttributes: {clusterID: main, pool: rbd, imageName: csi-vol-` + imageID + `}
- kind: StorageClass
  metadata: {name: block}
  provisioner: rbd.csi.ceph.com
  parameters:
    clusterID: main
    pool: rbd
    imageFeatures: layering
    mkfsOptions: -L from-class
    csi.storage.k8s.io/provisioner-secret-name: csi
    csi.storage.k8s.io/provisioner-secret-namespace: storage
    csi.storage.k8s.io/node-stage-secret-name: csi
    csi.storage.k8s.io/node-stage-secret-namespace: storage
`
)

// The plugin has no user or key of its own, so all that works comes from the manifests.
func importFromCephCSI(t *testing.T, ceph *rig.Ceph, key string) {
	m := cephMachine(t, ceph)
	m.Run("mkdir files; touch files/kept; mkfs.ext4 -q -d files seed.img 16M; rbd import --no-progress seed.img rbd/csi-vol-" + imageID + "; rm -r /etc/ceph")
	m.Write("/usr/local/bin/kubectl", "#!/bin/sh\ncat <<END"+fmt.Sprintf(objects, key)+"END\n")
	m.Write("/etc/berth/config.yaml", fmt.Sprintf("plugins: {ceph: {type: rbd, monitors: [%q]}}\n", ceph.Monitors[0]))
	t.Cleanup(func() { m.Run("berth drain") })

	m.Run(manual.Find(t, "docs/importing.md", "sh", "kubectl get").Text)
	m.Run(`
berth run -v data:/mnt/data -- test -f /mnt/data/kept
classes=$(berth import -f cluster.yaml | sed -n '/^classes:/,$p'); echo "$classes" >>/etc/berth/config.yaml
berth create new --class block --size 16Mi
[ "$(e2label "$(findmnt -no SOURCE "$(berth mount new --workload web)")")" = from-class ]`)
}
