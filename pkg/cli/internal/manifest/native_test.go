package manifest

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	imageID    = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	cephHandle = "0001-0009-rook-ceph-0000000000000002-" + imageID
	cephCSI    = "rbd.csi.ceph.com"
	cinderCSI  = "cinder.csi.openstack.org"

	cephClusterList = `---
kind: ConfigMap
metadata: {name: ceph-csi-config, namespace: storage}
data:
  config.json: '[{"clusterID": "tenant", "monitors": ["192.0.2.1:6789", "192.0.2.2:6789"], "rbd": {"radosNamespace": "blue"}}]'
`
)

// csiPV is a volume of the driver, with further fields of its spec.
func csiPV(driver, handle, attributes, more string) string {
	return pv("a", fmt.Sprintf("csi: {driver: %s, volumeHandle: %s, volumeAttributes: {%s}}, %s", driver, handle, attributes, more))
}

func class(metadata, provisioner, more string) string {
	return fmt.Sprintf("---\n{kind: StorageClass, metadata: {%s}, provisioner: %s, %s}\n", metadata, provisioner, more)
}

// outcome is all that the report says of its last object.
func outcome(report Report) string {
	item := report.Items[len(report.Items)-1]
	return fmt.Sprintf("%s: %s %q", item.Result, item.Detail, item.Warnings)
}

func wantOutcome(t *testing.T, report Report, want string) {
	t.Helper()
	if got := outcome(report); !strings.Contains(got, want) {
		t.Errorf("got %s, want %q", got, want)
	}
}

func TestCephCSIVolumeGoesToTheRBDPlugin(t *testing.T) {
	n := newNode(t)
	n.FormatIfBlank = true
	report := n.importText(`
kind: PersistentVolume
metadata:
  name: a
  annotations: {volume.kubernetes.io/provisioner-deletion-secret-name: maker, volume.kubernetes.io/provisioner-deletion-secret-namespace: storage}
spec:
  accessModes: [ReadWriteMany, ReadWriteOnce]
  csi:
    driver: rook-ceph.rbd.csi.ceph.com
    volumeHandle: ` + cephHandle + `
    nodeStageSecretRef: {name: node, namespace: storage}
    controllerExpandSecretRef: {name: grower, namespace: storage}
    volumeAttributes:
      {clusterID: rook-ceph, pool: fast, journalPool: fast, imageName: csi-vol-` + imageID + `, imageFeatures: layering, imageFormat: "2",
       encrypted: "false", stripeUnit: "65536", mkfsOptions: -m0 -i1024, storage.kubernetes.io/csiProvisionerIdentity: x, csi.storage.k8s.io/pv/name: a}
`)
	wantResults(t, report, "imported:a")
	got, want := n.asked("fast/csi-vol-"+imageID), volume.Spec{
		FS: "ext4", Access: volume.SingleNodeWriter, MkfsOptions: []string{"-m0", "-i1024"},
		Secrets: volume.SecretRefs{Provision: "storage/maker", Stage: "storage/node", Expand: "storage/grower"},
	}
	if !reflect.DeepEqual(got.Spec, want) || len(got.Context) > 0 || n.volumes()[0].Plugin != "ceph" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestWhereACephCSIVolumeLies(t *testing.T) {
	for _, c := range []struct{ handle, attributes, want, monitors string }{
		{cephHandle, "pool: p", "p/csi-vol-" + imageID + " on plugin ceph []", ""},
		{cephHandle, "pool: p, volumeNamePrefix: k8s-", "p/k8s-" + imageID, ""},
		{cephHandle, "pool: p, fsType: ext4", "p/csi-vol-" + imageID, ""},
		{cephHandle, "pool: p, radosNamespace: red", "p/red/csi-vol-" + imageID, ""},
		{"old", "pool: p, staticVolume: 'True', clusterID: other", `p/old on plugin ceph ["its clusterID \"other\" is taken for`, ""},
		{"old", "pool: p, staticVolume: true, clusterID: tenant", "p/blue/old on plugin ceph []", "192.0.2.1:6789,192.0.2.2:6789"},
		{cephHandle, "pool: p, mounter: rbd-nbd", "its mounter rbd-nbd is not used", ""},
	} {
		n := newNode(t)
		text := cephClusterList + csiPV(cephCSI, c.handle, c.attributes, "")
		report := n.importText(text)
		wantResults(t, report, "ignored imported:a")
		wantOutcome(t, report, c.want)
		if got := n.volumes()[0].Parameters["monitors"]; got != c.monitors {
			t.Errorf("%s: monitors are %q, want %q", c.attributes, got, c.monitors)
		}
		wantResults(t, n.importText(text), "ignored unchanged:a")
	}
}

func TestCinderCSIVolumeGoesToTheCinderPlugin(t *testing.T) {
	n := newNode(t)
	report := n.importText(csiPV(cinderCSI, strings.ToUpper(imageID), "affinity: other, cinder.csi.openstack.org/resizeRequired: true", ""))
	wantOutcome(t, report, "imported: as a: "+imageID+` on plugin cloud ["it is a copy`)
	if got := n.asked(imageID); got.FS != "ext4" || len(got.Context) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestWhatANativePluginCannotHonourIsRefused(t *testing.T) {
	n := newNode(t)
	ceph := func(attributes string) string { return csiPV(cephCSI, cephHandle, attributes, "") }
	cephClass := func(parameters string) string { return class("name: a", cephCSI, "parameters: {"+parameters+"}") }
	broken := strings.Replace(cephClusterList, "]'", "'", 1)
	for text, want := range map[string]string{
		ceph("pool: p, encrypted: 'true'"):                                    "unsupported: it is encrypted",
		ceph("pool: p, encrypted: '1', encryptionType: file"):                 "unsupported: it is encrypted",
		ceph("pool: p, encrypted: 'yes'"):                                     "write true or false",
		ceph("pool: p, Encrypted: 'true'"):                                    "unsupported: the rbd plugin cannot honour its attribute Encrypted",
		ceph("pool: p, mapOptions: 'krbd:ms_mode=secure'"):                    "attribute mapOptions",
		ceph("pool: p, imageName: csi-vol-other"):                             "name different images",
		ceph("clusterID: c"):                                                  "no attribute pool",
		csiPV(cephCSI, "old", "pool: p", ""):                                  "staticVolume",
		csiPV(cephCSI, "../x", "pool: p, staticVolume: t", ""):                "written as a path",
		csiPV(cinderCSI, imageID, "readonly: true", ""):                       "attribute readonly",
		cephClass("encrypted: 'true'"):                                        "unsupported: it is encrypted",
		cephClass("csi.storage.k8s.io/fs-type: xfs"):                          "parameter csi.storage.k8s.io/fs-type",
		cephClass("stripeUnit: '4096'"):                                       "parameter stripeUnit",
		cephClass("topologyConstrainedPools: '[]'"):                           "parameter topologyConstrainedPools",
		cephClass("csi.storage.k8s.io/node-stage-secret-name: '${pvc.name}'"): "template",
		class("name: a", cinderCSI, "parameters: {tpye: ssd}"):                "parameter tpye",
		broken + ceph("pool: p"):                                              "could not be read",
		broken + cephClass("pool: p"):                                         "could not be read",
		cephClusterList + strings.Replace(cephClusterList, "blue", "red", 1):  "two different entries",
	} {
		report := n.importText(text)
		if wantOutcome(t, report, want); report.Err() == nil || report.Config != "" || len(n.volumes()) > 0 {
			t.Fatalf("%s\nwas taken: %+v", text, report)
		}
	}
}

func TestAConfiguredDriverComesFirst(t *testing.T) {
	text := csiPV(cephCSI, cephHandle, "pool: p", "")
	for first, second := range map[string]string{"": "ceph", "ceph": ""} {
		n := newNode(t, "ceph=rbd", "driver="+cephCSI)
		want := map[string]string{"": cephHandle + " on plugin driver", "ceph": "p/csi-vol-" + imageID + " on plugin ceph"}[first]
		n.Plugin = first
		wantOutcome(t, n.importText(text), "imported: as a: "+want)
		// The other way to the same image must not give it a second name.
		n.Plugin = second
		wantOutcome(t, n.importText(text), "unchanged: as a: "+want)
	}
}

func TestADriverThatIsDownIsNotPassedOver(t *testing.T) {
	n := newNode(t, "ceph=rbd", "driver=")
	text := csiPV(cephCSI, cephHandle, "pool: p", "")
	wantOutcome(t, n.importText(text), "unless it is driver, which is unwell")
	n.Plugin = "ceph"
	wantResults(t, n.importText(text), "imported:a")
}

func TestCSIClassesBecomeNativeOnes(t *testing.T) {
	got := newNode(t, "nas=nas.example.com").importText(cephClusterList + `---
kind: StorageClass
metadata: {name: block}
provisioner: rbd.csi.ceph.com
mountOptions: [discard]
parameters:
  clusterID: tenant
  pool: fast
  dataPool: ec
  imageFeatures: layering
  mkfsOptions: -m crc=1
  csi.storage.k8s.io/fstype: xfs
  csi.storage.k8s.io/provisioner-secret-name: maker
  csi.storage.k8s.io/provisioner-secret-namespace: storage
  csi.storage.k8s.io/node-stage-secret-name: node
  csi.storage.k8s.io/node-stage-secret-namespace: storage
` + class("name: ssd", cinderCSI, "parameters: {type: ssd, availability: east}")).Config
	const want = `plugins:
  cinder:
    type: cinder
    attach: nova
  rbd:
    type: rbd
    monitors: ['192.0.2.1:6789', '192.0.2.2:6789']
    secret: storage/maker
classes:
  block:
    plugin: rbd
    fs: xfs
    mountOptions: [discard]
    mkfsOptions: [-m, crc=1]
    parameters:
      dataPool: ec
      imageFeatures: layering
      monitors: 192.0.2.1:6789,192.0.2.2:6789
      pool: fast
      radosNamespace: blue
    secrets:
      provision: storage/maker
      stage: storage/node
  ssd:
    plugin: cinder
    parameters:
      availability: east
      type: ssd
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestDefaultClass(t *testing.T) {
	marked := func(name, prefix, created, parameters string) string {
		metadata := fmt.Sprintf("name: %s, creationTimestamp: %s, annotations: {storageclass.%skubernetes.io/is-default-class: 'true'}", name, created, prefix)
		return class(metadata, cephCSI, "parameters: {"+parameters+"}")
	}
	old, recent := marked("old", "", "2021-02-01T10:00:00Z", ""), marked("recent", "beta.", "'2024-05-01T10:00:00Z'", "")
	n := newNode(t)
	for text, want := range map[string]string{
		recent:       "recent",
		old + recent: "recent",
		recent + old: "recent",
		old + marked("new", "", "2024/05/01", ""):                                               "",
		marked("b", "", "null", "") + marked("a", "", "null", "") + marked("c", "", "null", ""): "a",
		old + marked("locked", "", "2025-01-01T00:00:00Z", "encrypted: 'true'"):                 "",
		strings.Replace(old, "'true'", "'false'", 1):                                            "",
	} {
		if _, got, _ := strings.Cut(n.importText(text).Config, "defaultClass: "); strings.TrimSpace(got) != want {
			t.Errorf("%sgave the default %q, want %q", text, got, want)
		}
	}
	wantOutcome(t, n.importText(recent+old), "the newest, which is recent")
	wantOutcome(t, n.importText(marked("new", "", "2024/05/01", "")), "failed: its creationTimestamp")
}

func TestRetainIsNeverDroppedInSilence(t *testing.T) {
	n := newNode(t)
	for policy, want := range map[string]bool{"Retain": true, "Delete": false} {
		report := n.importText(class("name: a", "kubernetes.io/rbd", "reclaimPolicy: "+policy))
		if wantOutcome(t, report, "[]"); strings.Contains(report.Config, "reclaim: retain") != want {
			t.Errorf("%s gave:\n%s", policy, report.Config)
		}
	}
	n.DryRun = true
	kept := pv("a", "rbd: {image: a}, persistentVolumeReclaimPolicy: Retain")
	wantOutcome(t, n.importText(kept), "[]")
	n.Own, n.DryRun = true, false
	wantOutcome(t, n.importText(kept), "with --own")
	if v := n.volumes()[0]; !v.Retain {
		t.Errorf("got %+v, want it retained", v)
	}
}
