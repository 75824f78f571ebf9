package manifest

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestImportTranslatesEachSource(t *testing.T) {
	n := newNode(t)
	report := n.importText(sample(t))
	wantResults(t, report, "imported imported imported:db imported:scratch imported:media converted")
	if err := report.Err(); err != nil {
		t.Error(err)
	}
	for handle, want := range map[string]volume.Spec{
		"kube/kubernetes-dynamic-pvc-0a1b": {
			FS: "ext4", Access: volume.SingleNodeWriter, MountOptions: []string{"noatime", "discard"},
			Parameters: map[string]string{"monitors": "192.0.2.1:6789,192.0.2.2:6789", "userId": "kube", "userSecretName": "ceph-user", "userSecretNamespace": "shop"},
		},
		"573e024d-5235-49ce-8332-be1576d323f8": {Block: true, Access: volume.SingleNodeSingleWriter},
		"nas#export#media":                     {Access: volume.MultiNodeReaderOnly, Secrets: volume.SecretRefs{Publish: "storage/nas-login"}},
	} {
		if got := n.asked(handle).Spec; !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v with %q, want %+v", handle, got, []string(got.MountOptions), want)
		}
	}
	var got []string
	for _, v := range n.volumes() {
		got = append(got, fmt.Sprint(v.Name, " ", v.Plugin, " ", v.Size, v.Owned, v.Context))
	}
	if want := []string{
		"db ceph 8589934592 false map[]", "media nas 1099511627776 false map[share:/export/media version:4.10]", "scratch cloud 1500000000 false map[]",
	}; !reflect.DeepEqual(got, want) {
		t.Errorf("volumes are %q, want %q", got, want)
	}
	if login, err := n.Secrets.Get("storage/nas-login"); err != nil || login["user"] != "berth" || login["password"] != "made-up-password" {
		t.Errorf("stored %v, %v", login, err)
	}
	if warnings := report.Items[2].Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "reclaim policy is Delete") {
		t.Errorf("warnings are %q", warnings)
	}
}

func TestEachHalfOfGrowthKeepsItsSecret(t *testing.T) {
	n := newNode(t)
	n.importText(`
kind: PersistentVolume
metadata: {name: vault}
spec:
  csi:
    driver: nas.example.com
    volumeHandle: vault
    controllerExpandSecretRef: {name: admin, namespace: storage}
    nodeExpandSecretRef: {name: luks, namespace: shop}
`)
	if got, want := n.asked("vault").Secrets, (volume.SecretRefs{Expand: "storage/admin", ExpandNode: "shop/luks"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRBDDefaults(t *testing.T) {
	n := newNode(t)
	wantResults(t, n.importText(pv("a", "rbd: {image: disk}")), "imported:a")
	want := volume.Spec{FS: "ext4", Access: volume.SingleNodeWriter, Parameters: map[string]string{"userId": "admin", "keyring": "/etc/ceph/keyring"}}
	if got := n.asked("rbd/disk").Spec; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestSecondImportChangesNothing(t *testing.T) {
	n := newNode(t)
	n.importText(sample(t))
	key := string(n.Secrets) + "/shop/ceph-user/key"
	volumes := n.volumes()
	before, err := os.Stat(key)
	if err != nil {
		t.Fatal(err)
	}
	wantResults(t, n.importText(sample(t)), "unchanged unchanged unchanged:db unchanged:scratch unchanged:media converted")
	if after, err := os.Stat(key); err != nil || !os.SameFile(before, after) || !reflect.DeepEqual(volumes, n.volumes()) {
		t.Errorf("the secret or the volumes changed (%v)", err)
	}
}

func TestDryRunChangesNothing(t *testing.T) {
	n := newNode(t)
	n.DryRun = true
	wantResults(t, n.importText(sample(t)+pv("lost", "rbd: {image: gone}")),
		"would-import would-import would-import:db would-import:scratch would-import:media failed converted")
	if _, err := os.Stat(string(n.Secrets)); !os.IsNotExist(err) || len(n.volumes()) > 0 {
		t.Errorf("a dry run left secrets (%v) or volumes %v", err, n.volumes())
	}
}

func TestChangedSecretIsKeptAndStopsItsVolumes(t *testing.T) {
	n := newNode(t)
	if err := n.Secrets.Put("shop/ceph-user", map[string]string{"key": "rotated"}); err != nil {
		t.Fatal(err)
	}
	wantResults(t, n.importText(sample(t)), "failed imported failed imported:scratch imported:media converted")
	if stored, _ := n.Secrets.Get("shop/ceph-user"); stored["key"] != "rotated" {
		t.Errorf("the secret became %v", stored)
	}
}

func TestNames(t *testing.T) {
	claimed := func(name, namespace string) string {
		return pv(name, fmt.Sprintf("rbd: {image: %s}, claimRef: {name: data, namespace: %s}", name, namespace))
	}
	for name, steps := range map[string][]string{
		"one claim name in two namespaces": {claimed("a", "red") + claimed("b", "blue"), "imported:red.data imported:blue.data"},
		"a file that grows": {
			claimed("a", "red"), "imported:data",
			claimed("a", "red") + claimed("b", "blue"), "unchanged:data imported:blue.data",
		},
		"a file for each namespace":   {claimed("a", "red"), "imported:data", claimed("b", "blue"), "imported:blue.data", claimed("b", "blue"), "unchanged:blue.data"},
		"a claim that was made again": {claimed("old", "red") + "status: {phase: Released}\n" + claimed("new", "red"), "imported:old imported:data"},
		"a claim that names its volume": {
			pv("a", "rbd: {image: a}") + "---\n{kind: PersistentVolumeClaim, metadata: {name: logs}, spec: {volumeName: a}}", "imported:logs ignored",
		},
		"one object twice":     {claimed("a", "red") + claimed("a", "red"), "imported:data ignored"},
		"one image twice":      {pv("a", "rbd: {image: x}") + pv("b", "rbd: {image: x}"), "imported:a failed"},
		"a name already taken": {pv("a", "rbd: {image: x}"), "imported:a", pv("a", "rbd: {image: y}"), "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			for i := 0; i < len(steps); i += 2 {
				wantResults(t, n.importText(steps[i]), steps[i+1])
			}
		})
	}
}

func TestWhatCannotBeImportedIsReportedAndStopsNothingElse(t *testing.T) {
	n := newNode(t)
	for text, want := range map[string]string{
		pv("a", "nfs: {server: nas, path: /a}"):                                                       "unsupported: its source is nfs",
		pv("a", "capacity: {storage: 1Gi}"):                                                           "failed: it has no source",
		pv("a", "rbd: {image: a}, cinder: {volumeID: b}"):                                             "failed: it has more than one source",
		pv("a", "rbd: {image: a, readonly: true}"):                                                    "failed: unknown field spec.rbd.readonly",
		pv("a", "rbd: {image: a}, volumemode: Block"):                                                 "failed: unknown field spec.volumemode",
		pv("a", "rbd: {image: a}, volumeMode: Raw"):                                                   `failed: unknown volumeMode "Raw"`,
		pv("a", "rbd: {image: a}, accessModes: [Sometimes]"):                                          `failed: unknown access mode "Sometimes"`,
		pv("a", "rbd: {image: a}, capacity: {storage: 1e999999999}"):                                  "is not a size",
		pv("a", "rbd: {image: a}, capacity: {storage: 9Ei}"):                                          "is not a size",
		pv("a", "rbd: {pool: a}"):                                                                     "failed: its rbd source has no image",
		pv("a", "rbd: {image: gone}"):                                                                 "the backend has no such volume",
		pv("../a", "rbd: {image: a}"):                                                                 "is not allowed",
		pv("a", "csi: {driver: other.example.com, volumeHandle: a}"):                                  "failed: no plugin serves the CSI driver other.example.com",
		"{kind: StorageClass, metadata: {name: a}, provisioner: a.io/nfs}":                            `unsupported: its provisioner is "a.io/nfs"`,
		"{kind: Secret, metadata: {name: a, namespace: ..}, data: {a: YQ==}}":                         "failed: ",
		"{kind: PersistentVolumeClaim, metadata: {name: a}, spec: {selector: {matchLabels: {a: b}}}}": "unsupported: Berth does not bind claims by selector",
	} {
		report := n.importText(pv("good", "rbd: {image: good}") + "---\n" + text)
		var outcomes string
		for _, item := range report.Items {
			outcomes += fmt.Sprintf("%s: %s\n", item.Result, item.Detail)
		}
		if !strings.Contains(outcomes, want) || !strings.Contains(results(report), ":good") || report.Err() == nil {
			t.Errorf("%s\ngave %swant %q and an error", text, outcomes, want)
		}
	}
	if volumes := n.volumes(); len(volumes) != 1 {
		t.Errorf("volumes are %+v", volumes)
	}
}

func TestChoiceOfPlugin(t *testing.T) {
	n := newNode(t, "east=rbd", "west=rbd", "cloud=cinder")
	text := pv("a", "rbd: {image: a}") + pv("b", "cinder: {volumeID: b}")
	report := n.importText(text)
	if wantResults(t, report, "failed imported:b"); !strings.Contains(report.Items[0].Detail, "--plugin") {
		t.Errorf("no way out in %q", report.Items[0].Detail)
	}
	n.Plugin = "west"
	if wantResults(t, n.importText(text), "imported:a unchanged:b"); n.volumes()[0].Plugin != "west" {
		t.Errorf("volumes are %+v", n.volumes())
	}
}

func TestAccessModes(t *testing.T) {
	const rbd, csi = "rbd: {image: a}, ", "csi: {driver: nas.example.com, volumeHandle: rbd/a}, "
	for fields, want := range map[string]volume.AccessMode{
		rbd + "accessModes: [ReadOnlyMany]":                                    volume.MultiNodeReaderOnly,
		rbd + "accessModes: [ReadOnlyMany, ReadWriteOnce]":                     volume.SingleNodeWriter,
		rbd + "accessModes: [ReadWriteMany, ReadWriteOnce]":                    volume.SingleNodeWriter,
		rbd + "accessModes: [ReadWriteOnce, ReadWriteMany], volumeMode: Block": volume.MultiNodeMultiWriter,
		csi + "accessModes: [ReadWriteOnce, ReadWriteMany]":                    volume.MultiNodeMultiWriter,
		rbd + "accessModes: [ReadWriteOnce], mountOptions: [ro]":               volume.SingleNodeReaderOnly,
		"rbd: {image: a, readOnly: yes}, accessModes: [ReadWriteOnce]":         volume.SingleNodeReaderOnly,
	} {
		n := newNode(t)
		wantResults(t, n.importText(pv("a", fields)), "imported:a")
		if got := n.asked("rbd/a").Access; got != want {
			t.Errorf("%s gave %s, want %s", fields, got, want)
		}
	}
}

func TestNodeAffinity(t *testing.T) {
	n := newNode(t)
	report := n.importText(pv("a", `csi: {driver: nas.example.com, volumeHandle: a}, nodeAffinity: {required: {nodeSelectorTerms: [
		{matchExpressions: [{key: zone, operator: In, values: [a, b]}, {key: kubernetes.io/hostname, operator: In, values: [n1]}]}]}}`))
	if got, want := n.volumes()[0].Topology, []volume.Topology{{"zone": "a"}, {"zone": "b"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("topology is %v, want %v", got, want)
	}
	if warnings := report.Items[0].Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "kubernetes.io/hostname") {
		t.Errorf("warnings are %q", warnings)
	}
}

func TestStorageClassesBecomeConfiguration(t *testing.T) {
	n := newNode(t, "nas=nas.example.com")
	n.DryRun = true
	got := n.importText(sample(t) + `---
kind: StorageClass
metadata: {name: share}
provisioner: nas.example.com
mountOptions: [vers=3.0, password=made-up]
parameters: {csi.storage.k8s.io/fstype: cifs, source: //nas/share}
`).Config
	const want = `plugins:
  rbd:
    type: rbd
    monitors: ['192.0.2.1:6789', '192.0.2.2:6789']
    user: admin
    secret: storage/ceph-admin
classes:
  fast:
    plugin: rbd
    fs: xfs
    mountOptions: [noatime]
    parameters:
      adminSecretName: ceph-admin
      adminSecretNamespace: storage
      imageFormat: "2"
      monitors: 192.0.2.1:6789,192.0.2.2:6789
      pool: kube
  share:
    plugin: nas
    fs: cifs
    mountOptions: [vers=3.0, password=REDACTED]
    parameters:
      source: //nas/share
defaultClass: fast
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestOnlyTemplatesThatNeedKubernetesGetAWarning(t *testing.T) {
	warnings := newNode(t, "nas=nas.example.com").importText(`
kind: StorageClass
metadata: {name: share}
provisioner: nas.example.com
parameters:
  subDir: ${pvc.metadata.name}
  csi.storage.k8s.io/node-stage-secret-name: ${pvc.name}
  csi.storage.k8s.io/node-stage-secret-namespace: ${pvc.namespace}
`).Items[0].Warnings
	if len(warnings) != 1 || !strings.Contains(warnings[0], "secret-namespace") {
		t.Errorf("warnings are %q", warnings)
	}
}

// BenchmarkImport covers parsing, naming and durable records, with a backend
// that answers at once.
func BenchmarkImport(b *testing.B) {
	for _, count := range []int{300, 3000} {
		var text strings.Builder
		for i := range count {
			text.WriteString(pv(fmt.Sprint("pvc-", i), fmt.Sprintf(
				"capacity: {storage: 8Gi}, accessModes: [ReadWriteOnce], claimRef: {namespace: shop, name: data-%d}, rbd: {monitors: ['192.0.2.1:6789'], image: image-%d}", i, i)))
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				n := newNode(b)
				b.StartTimer()
				if imported := strings.Count(results(n.importText(text.String())), "imported:"); imported != count {
					b.Fatalf("imported %d volumes, want %d", imported, count)
				}
			}
		})
	}
}
