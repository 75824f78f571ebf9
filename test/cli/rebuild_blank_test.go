package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
)

func TestAVolumeThatWasNeverMountedIsBlankAfterARebuild(t *testing.T) {
	n := berthcmd.New(t, "")
	n.Run("create", "db", "--size", "320Mi", "--fs", "xfs")
	berthcmd.Check(t, os.Remove(filepath.Join(n.Root, "state.db")))
	n.Run("recover", "--rebuild")
	berthcmd.WantText(t, n.Try("repair", "db").Stderr, "blank throughout", "`berth wipe db --yes`")
	n.Run("wipe", "db", "--yes")
	n.Run("run", "-v", "db:"+n.Dir+"/view", "true")
}
