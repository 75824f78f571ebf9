package guest

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
)

const id = "0f8fad5b-d9cb-469f-a165-70867728950e"

func TestFind(t *testing.T) {
	hex := strings.ReplaceAll(id, "-", "")
	sysfs := t.TempDir()
	for path, text := range map[string]string{
		"vda/serial":            id[:20],
		"vdb/serial":            id,
		"sda/device/vpd_pg80":   "\x00\x80\x00\x24" + id + "padding",
		"sdb/device/wwid":       "naa." + hex + "\n",
		"sdc/device/wwid":       "t10.ATA     QEMU HARDDISK    " + id[:20] + "\n",
		"nvme0n1/device/serial": strings.ToUpper(id) + "   \n",

		"vdx/serial":          id[:19],
		"vdy/serial":          "",
		"vdz/serial":          id[:35] + "f",
		"sdz/device/vpd_pg80": "\x00\x83\x00\x24" + id,
	} {
		disk, _, _ := strings.Cut(path, "/")
		if err := os.MkdirAll(filepath.Join(sysfs, "block", disk, "device"), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(sysfs, "block", path), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	disks, err := Sysfs(sysfs).Find(t.Context(), id)
	var got []string
	for _, disk := range disks {
		got = append(got, disk.Node())
	}
	if want := []string{"/dev/nvme0n1", "/dev/sda", "/dev/sdb", "/dev/sdc", "/dev/vda", "/dev/vdb"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("found %v, %v, want %v", got, err, want)
	}
	if disks, err := Sysfs(sysfs).Find(t.Context(), ""); err != nil || len(disks) > 0 {
		t.Errorf("an empty id found %v, %v", disks, err)
	}
	if _, err := Sysfs(t.TempDir()).Find(t.Context(), id); err == nil {
		t.Error("a missing sysfs passed for a node without the disk")
	}
}

func FuzzSerials(f *testing.F) {
	f.Add("\x00\x80\xff\xff" + id)
	f.Add("t10.QEMU " + id)
	f.Fuzz(func(t *testing.T, text string) {
		for _, serial := range []string{text, unitSerial(text), wwidSerial(text)} {
			if names(serial, id) && !strings.Contains(strings.ToLower(text), id[:8]) {
				t.Fatalf("%q passes for %s", text, id)
			}
		}
	})
}

func FuzzMetadata(f *testing.F) {
	f.Add([]byte(`{"uuid": "` + id + `"}`))
	f.Add([]byte(`{"uuid": "../other"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := parseID(bytes.NewReader(data)); err == nil && uuid.Validate(got) != nil {
			t.Fatalf("took the id %q", got)
		}
		if driveFormat(bytes.NewReader(data)) != "" && !bytes.Contains(bytes.ToLower(data), []byte("config-2")) {
			t.Fatal("took a drive without the label")
		}
	})
}
