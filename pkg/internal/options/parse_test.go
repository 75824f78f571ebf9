package options

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestOptions(t *testing.T) {
	got, err := Parse(map[string]string{
		"size": "20Gi", "class": "fast", "plugin": "ceph", "fs": "xfs", "block": "", "access": "RWOP",
		"param": "pool=ssd,x=a=b", "param.csi.example/Features": "layering,exclusive-lock",
		"mount_option": `noatime,,context="a:b:c1,c2"`, "mkfs-option": "-m 0",
		"subPath": "data", "owner": "70:71", "mode": "700", "secret": "ceph-user", "secret.stage": "node",
		"from-snapshot": "monday", "clone": "db",
	})
	want := manager.ProvisionRequest{
		Size: 20 << 30, Class: "fast", Plugin: "ceph", FromSnapshot: "monday", Clone: "db",
		Options: manager.Options{
			SubPath: "data", Owner: &volume.Owner{UID: 70, GID: 71}, Mode: new(uint32(0o700)),
			Spec: volume.Spec{
				FS: "xfs", Block: true, Access: volume.SingleNodeSingleWriter,
				Parameters:   map[string]string{"pool": "ssd", "x": "a=b", "csi.example/Features": "layering,exclusive-lock"},
				MountOptions: []string{"noatime", `context="a:b:c1,c2"`},
				MkfsOptions:  []string{"-m", "0"},
				Secrets:      volume.SecretRefs{Provision: "ceph-user", Snapshot: "ceph-user", ExpandNode: "ceph-user", Attach: "ceph-user", Stage: "node", Publish: "ceph-user", Expand: "ceph-user"},
			},
		},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestOptionsOfOtherDrivers(t *testing.T) {
	declared := []string{"pool", "imageFeatures", "fsType"}
	got, err := Parse(map[string]string{"fsType": "xfs", "Pool": "ssd", "image_features": "layering,exclusive-lock"}, declared...)
	want := volume.Spec{FS: "xfs", Parameters: map[string]string{"pool": "ssd", "imageFeatures": "layering,exclusive-lock"}}
	if err != nil || !reflect.DeepEqual(got.Spec, want) {
		t.Errorf("got %+v, %v\nwant %+v", got.Spec, err, want)
	}
	for _, name := range []string{"pol", "szie", "size.x", "param.", "adopt", "", "-"} {
		if _, err := Parse(map[string]string{name: "1"}, declared...); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), "clone, pool") {
			t.Errorf("%q: got %v, want the names that there are", name, err)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, given := range map[string]map[string]string{
		"20Gi":           {"size": "20"},
		`"size"`:         {"size": ""},
		"no such option": {"password": "hunter2"},
		"KEY=VALUE":      {"param": "hunter2"},
		"given twice":    {"param": "a=1", "param.a": "2"},
		"also given":     {"size": "1Gi", "Size": "2Gi"},
		"given as fs":    {"fs": "xfs", "fstype": "ext4"},
		"true or false":  {"block": "maybe"},
		`"owner"`:        {"owner": "postgres"},
		`"mode"`:         {"mode": "999"},
		"it is empty":    {"from-snapshot": ""},
		"name is empty":  {"secret": ""},
		"purpose is":     {"secret.mount": "login"},
		"access mode":    {"access": "all"},
	} {
		_, err := Parse(given)
		if !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v: got %v, want %q", given, err, want)
		}
	}
}

func FuzzOptions(f *testing.F) {
	f.Add("param", "a=b,c=d")
	f.Add("mount-option", `a,"b,c`)
	f.Add("size", "20")
	f.Fuzz(func(t *testing.T, name, value string) {
		req, err := Parse(map[string]string{name: value})
		if err != nil && !errors.Is(err, volume.ErrInvalid) || req.Size < 0 {
			t.Errorf("got size %d and %v", req.Size, err)
		}
		if kept := strings.Join(SplitList(value), ""); strings.ReplaceAll(kept, ",", "") != strings.ReplaceAll(value, ",", "") {
			t.Errorf("splitting %q left %q", value, kept)
		}
	})
}
