package csi

import (
	"errors"
	"maps"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// reserved makes parameters from names, without their prefix, and values.
func reserved(pairs ...string) map[string]string {
	all := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		all[reservedPrefix+pairs[i]] = pairs[i+1]
	}
	return all
}

func prepare(t *testing.T, spec volume.Spec) (volume.Spec, error) {
	return New(Config{}).Prepare(t.Context(), volume.PrepareRequest{Name: "db", Spec: spec})
}

func TestPrepareMovesReservedParameters(t *testing.T) {
	given := reserved("fsType", "xfs", "secret-name", "general",
		"provisioner-secret-name", "admin", "provisioner-secret-namespace", "storage",
		"node-stage-secret-name", "${pvc.name}-key", "node-publish-secret-name", "overridden",
		"controller-expand-secret-name", "a/grow", "node-expand-secret-name", "luks", "node-expand-secret-namespace", "a")
	given["Pool"] = "ssd"
	before := maps.Clone(given)
	got, err := prepare(t, volume.Spec{Parameters: given, Secrets: volume.SecretRefs{Publish: "own"}})
	want := volume.Spec{FS: "xfs", Parameters: map[string]string{"Pool": "ssd"}, Secrets: volume.SecretRefs{
		Provision: "storage/admin", Attach: "general", Stage: "db-key", Publish: "own", Expand: "a/grow", ExpandNode: "a/luks",
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v and %v, want %+v", got, err, want)
	}
	if !maps.Equal(given, before) {
		t.Fatal("the request was changed")
	}
	for want, spec := range map[string]volume.Spec{"ext4": {FS: "ext4"}, "": {Block: true}} {
		spec.Parameters = reserved("fstype", "xfs")
		if got, err := prepare(t, spec); err != nil || got.FS != want {
			t.Errorf("got the filesystem %q and %v, want %q", got.FS, err, want)
		}
	}
}

func TestPrepareRefuses(t *testing.T) {
	for complaint, spec := range map[string]volume.Spec{
		"unknown parameter":     {Parameters: reserved("provisoner-secret-name", "a")},
		"needs node-stage":      {Parameters: reserved("node-stage-secret-namespace", "a")},
		"needs Kubernetes":      {Parameters: reserved("secret-name", "a", "secret-namespace", "${pvc.namespace}")},
		"is not allowed":        {Parameters: reserved("secret-name", "../a")},
		"mkfs options":          {MkfsOptions: []string{"-q"}},
		"4096 bytes":            {MountOptions: volume.MountOptions{strings.Repeat("a", 4097)}},
		"UTF-8":                 {Parameters: map[string]string{"a": "\xff"}},
		"on several nodes, as ": {Parameters: reserved("fstype", "ext4"), Access: volume.MultiNodeMultiWriter},
	} {
		if _, err := prepare(t, spec); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want ErrInvalid with %q", err, complaint)
		}
	}
}

func FuzzPrepare(f *testing.F) {
	f.Add("secret-name", "a", "secret-namespace", "b")
	f.Add("fstype", "xfs", "node-stage-secret-name", "${pv.name}")
	f.Fuzz(func(t *testing.T, key1, value1, key2, value2 string) {
		spec, err := prepare(t, volume.Spec{Parameters: reserved(key1, value1, key2, value2)})
		if err != nil {
			return
		}
		if again, err := prepare(t, spec); err != nil || len(spec.Parameters) > 0 || !reflect.DeepEqual(again, spec) {
			t.Fatalf("got %+v, and from that %+v and %v", spec, again, err)
		}
		if ref := spec.Secrets.Stage; ref != "" && (strings.Count(ref, "/") > 1 || !filepath.IsLocal(ref)) {
			t.Fatalf("got the reference %q", ref)
		}
	})
}
