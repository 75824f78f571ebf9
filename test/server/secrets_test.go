package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

func TestNomadTellsNoSecret(t *testing.T) {
	a, c := startNomad(t, config)
	const secret, option = "made-up-password", "commit=77"
	db := spec("db", "loop")
	db.Secrets, db.MountOptions = nomad.CSISecrets{"password": secret}, &nomad.CSIMountOptions{FSType: "ext4", MountFlags: []string{option}}
	if v := create(t, c, db); v.Secrets != nil || v.MountOptions != nil {
		t.Errorf("the reply has %v and %v", v.Secrets, v.MountOptions)
	}
	mount(t, a, "db", "web", false)
	if table, _ := os.ReadFile("/proc/self/mountinfo"); !strings.Contains(string(table), option) {
		t.Error("the mount option was not used")
	}
	_, _, err := c.CSIVolumes().CreateSnapshot(&nomad.CSISnapshot{SourceVolumeID: "db", Name: "monday", Secrets: db.Secrets}, nil)
	check(t, err)
	db.MountOptions.MountFlags = []string{option + "7"}
	_, _, conflict := c.CSIVolumes().Create(db, nil)
	wantStatus(t, conflict, 409)

	told := map[string]string{"the log": a.Log(), "the conflict": fmt.Sprint(conflict)}
	for _, path := range []string{"/v1/volume/csi/db", "/v1/volumes?type=csi", "/v1/volumes/external?plugin_id=loop", "/v1/volumes/snapshot"} {
		_, told[path] = send(t, a.Socket, "GET", path, "")
	}
	_, told["the API"] = send(t, a.Socket, "POST", "/api/v1/List", "")
	_, told["Docker"] = send(t, filepath.Join(a.Dir, "docker.sock"), "POST", "/VolumeDriver.List", "")
	for where, text := range told {
		if !strings.Contains(text, "db") || strings.Contains(text, secret) || strings.Contains(text, option) {
			t.Errorf("%s: %s", where, text)
		}
	}
	if state, err := os.ReadFile(filepath.Join(a.Root, "state.db")); err != nil || strings.Contains(string(state), secret) {
		t.Errorf("the state has the secret, or: %v", err)
	}

	stored := filepath.Join(a.Dir, "secrets", "nomad.volumes", "db")
	if got, err := os.ReadFile(filepath.Join(stored, "password")); string(got) != secret {
		t.Errorf("the store has %q (%v)", got, err)
	}
	_, err = a.DeleteSnapshot(t.Context(), manager.DeleteSnapshotRequest{Name: "monday"})
	check(t, errors.Join(err, c.CSIVolumes().Deregister("db", true, nil)))
	if _, err := os.Stat(stored); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the secret outlived its volume: %v", err)
	}
}

func TestNomadSecretReachesACSIDriver(t *testing.T) {
	secret := map[string]string{"user": "admin", "password": "made-up, password=\n"}
	backend := csitest.New(t, csitest.Options{Secret: secret, Zone: "north"})
	a, c := startNomad(t, fmt.Sprintf("plugins: {nas: {type: csi, endpoint: %q}}", backend.Start("node-1").Endpoint))
	volumes, files := c.CSIVolumes(), spec("files", "nas")

	files.Secrets = nomad.CSISecrets{"password": "made-up and wrong"}
	if _, _, err := volumes.Create(files, nil); err == nil || strings.Contains(err.Error(), "made-up") {
		t.Errorf("with a wrong secret: %v", err)
	}
	backend.TakeViolations()
	files.Secrets = secret
	if v := create(t, c, files); len(v.Topologies) != 1 || !strings.Contains(fmt.Sprint(v.Topologies[0].Segments), "north") || !v.ControllerRequired {
		t.Errorf("made %+v", v)
	}
	write(t, mount(t, a, "files", "web", false), "data")
	made, _, err := volumes.CreateSnapshot(&nomad.CSISnapshot{SourceVolumeID: "files"}, nil)
	check(t, err)
	unmount(t, a, "web")
	check(t, volumes.DeleteSnapshot(made.Snapshots[0], nil))
	check(t, volumes.DeleteOpts(&nomad.CSIVolumeDeleteRequest{ExternalVolumeID: "files"}, nil))

	backend.RequireEmpty()
	if left, _ := filepath.Glob(a.Dir + "/secrets/*/*"); len(left) > 0 || strings.Contains(a.Log(), "made-up") {
		t.Errorf("the store has %v, or the log has the secret", left)
	}
}
