package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

func TestPromise14DataIsNotHiddenBehindAnotherSubPath(t *testing.T) {
	n := loopnode.New(t, func(n *loopnode.Node) {
		n.Config.Classes = map[string]manager.Class{"std": {Plugin: "loop", Size: size, Options: manager.Options{SubPath: "data", Adopt: true}}}
	})
	v, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: size, Options: manager.Options{SubPath: "pgdata"}})
	check(t, err)
	write(t, n.Mount("db", "w"), "db")
	forget := func() {
		n.Unmount("db", "w")
		check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	}
	check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "twin", Class: "std", Clone: "db"})))
	wantData(t, n.Mount("twin", "w"), "db")

	forget()
	check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Class: "std", CheckBackend: true})))
	wantData(t, n.Mount("db", "w"), "db")

	forget()
	imported := adopt(t, n, manager.ImportRequest{Name: "db", Handle: v.Handle, Options: manager.Options{SubPath: "data"}})
	want(t, "the warning names the sub-path", strings.Contains(strings.Join(imported.Warnings, ""), "pgdata"), true)
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), volume.ErrConflict, "pgdata")
	n.Claim(claimAs("db", "w", volume.MountSpec{SubPath: "data"})) // which is plainly meant
}

func TestPromise14ARebuildFromTagsKeepsTheSubPath(t *testing.T) {
	n := loopnode.New(t)
	v, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: size, Options: manager.Options{SubPath: "pgdata"}})
	check(t, err)
	write(t, n.Mount("db", "w"), "db")
	n.Unmount("db", "w")
	n.Stop()
	check(t, os.Remove(stateFile(n)))
	check(t, os.Remove(filepath.Join(n.Config.Root, "receipts", v.ID)))
	rebuild(t, n)
	wantData(t, n.Mount("db", "w"), "db")
}

func TestASubPathMayBeAFile(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	check(t, os.WriteFile(n.Mount("db", "setup")+"/app.conf", []byte("one"), 0o600))
	path := n.Claim(claimAs("db", "w", volume.MountSpec{SubPath: "app.conf"}))
	n.Unmount("db", "setup")
	n.PowerOff()
	n.Start()
	n.Converge()
	text, err := os.ReadFile(path)
	check(t, err)
	want(t, "the file", string(text), "one")
	n.Clear()
}
