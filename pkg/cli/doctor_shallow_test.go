package cli

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
)

func TestDoctorRemovesNothingWhereAPluginMounts(t *testing.T) {
	const data = "plugins/nas/export/123/db/data"
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{data: {}, "state.db": {}, "plugins/loop/note": {}}); err != nil {
		t.Fatal(err)
	}
	removeShallow(root)
	for name, kept := range map[string]bool{data: true, "state.db": false, "plugins/loop": false} {
		if _, err := os.Stat(filepath.Join(root, name)); (err == nil) != kept {
			t.Errorf("%s gave %v, and kept should be %v", name, err, kept)
		}
	}
}
