//go:build backends

package luks_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/encrypted"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const scriptVar = "BERTH_TEST_SCRIPT"

// TestGuest boots a VM, and runs itself again in there.
func TestGuest(t *testing.T) {
	if !rig.InGuest() {
		runInGuest(t)
		return
	}
	encrypted.LoadModules(t)
	for _, c := range []struct {
		name string
		run  func(*testing.T, string)
	}{{"filesystem", filesystem}, {"block", rawBlock}, {"kills", firstFormatKills}, {"rebuild", rebuild}, {"foreign", foreign}, {"manual", followManual}} {
		t.Run(c.name, func(t *testing.T) {
			dir := testenv.Dir(t)
			c.run(t, dir)
			nodes, _ := filepath.Glob("/dev/mapper/berth-*")
			if left := encrypted.Mappings(t); left != "" || len(nodes)+len(testenv.Loops(t, dir)) > 0 {
				t.Errorf("left the mappings %q, the nodes %q and the loop devices %q", left, nodes, testenv.Loops(t, dir))
			}
		})
	}
}

func runInGuest(t *testing.T) {
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "qemu-system-x86_64", "cryptsetup")
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	script := "install -D /dev/stdin /etc/berth/config.yaml <<'END'\n" + manual.Find(t, "docs/encryption.md", "yaml", "layers").Text + "END\n"
	for _, block := range manual.Blocks(t, "docs/encryption.md") {
		if block.Lang == "sh" {
			script += block.Text
		}
	}
	program, pattern := testenv.Binary(t), "^TestGuest$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	vm, err := rig.StartVM(ctx, rig.VMConfig{})
	check(t, err)
	defer vm.PowerOff()
	printed, err := vm.RunTests(ctx, pattern, "BERTH_TEST_BINARY="+program, scriptVar+"="+script)
	if t.Log("in the guest:\n", printed); err != nil {
		t.Fatalf("%v\n%s", err, vm.Console())
	}
}

func mountError(n encrypted.Node, name string) error {
	return errorOf(n.SetUp(n.T.Context(), manager.SetUpRequest{Volume: name, Workload: "job"}))
}

func filesystem(t *testing.T, dir string) {
	n, ctx := open(t, config(dir)), t.Context()
	n.Exercise("db", 24*mib, false)
	wantNowhere(t, filepath.Join(dir, "images"), encrypted.Plain)
	wantNowhere(t, filepath.Join(dir, "root"), encrypted.Key)
	n.Must(n.Repair(ctx, manager.RepairRequest{Volume: "db"}))
	n.Must(n.Move(ctx, manager.MoveRequest{Volume: "db", Plugin: "other"}))
	encrypted.Want(t, n.Mount("db"), "second")

	// Whoever has the device above open holds the release up, and nothing is taken from under them.
	holder, err := os.Open(n.Show("db").Device)
	check(t, err)
	result, err := n.TearDown(ctx, manager.TearDownRequest{Workload: "job"})
	if check(t, err); len(result.Releasing) != 1 || !strings.Contains(result.Releasing[0].Error, fmt.Sprint("process ", os.Getpid())) {
		t.Fatalf("the release under a holder gave %+v", result)
	}
	check(t, holder.Close())
	n.Must(n.Recover(ctx, manager.RecoverRequest{}))
}

func rawBlock(t *testing.T, dir string) {
	n, ctx := open(t, config(dir)), t.Context()
	n.Exercise("db", 24*mib, true)
	n.Must(n.Rollback(ctx, manager.RollbackRequest{Volume: "db", Snapshot: "db"}))
	encrypted.Want(t, n.Mount("db"), "first")
	reader, err := n.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "reader", MountSpec: volume.MountSpec{ReadOnly: true}})
	check(t, err)
	if encrypted.Want(t, reader.Path, "first"); encrypted.Write(reader.Path, "refused") == nil {
		t.Fatal("a read-only claim can write")
	}
	n.Must(n.Drain(ctx, manager.DrainRequest{}))
	check(t, n.Close())

	n = open(t, withoutKeys(dir))
	n.Must(n.Wipe(ctx, manager.WipeRequest{Volume: "db"}))
	image := n.Show("db").Handle
	wantError(t, mountError(n, "db"), volume.ErrInvalid, "key-1")
	wantNowhere(t, filepath.Dir(image), "berth: this LUKS")
	check(t, n.Close())
	n = open(t, config(dir))
	check(t, encrypted.Write(n.Mount("db"), "third"))
	n.WantCipherText("db")
	n.Unmount("db")
}

// Each attempt at the first mount gets further than the last, and begins with what that left.
func firstFormatKills(t *testing.T, dir string) {
	n := open(t, config(dir))
	n.Create("db", 24*mib, false)
	check(t, n.Close())
	for _, kill := range []struct{ event, script string }{
		{"before plugin FormatLayer", ""},
		// This one stands for a kill inside cryptsetup, which has filled the slots with noise but written no header.
		{"", `[ $2 != luksFormat ] || { dd if=/dev/urandom of=/proc/self/fd/3 bs=32k seek=1 count=8; kill -9 $PPID; }`},
		{"", `$real "$@"; [ $2 != luksFormat ] || kill -9 $PPID`},
		{"", `$real "$@"; [ $2 != open ] || kill -9 $PPID`},
		{"after plugin FormatLayer", ""},
		{"before plugin Format", ""},
		{"after plugin Format", ""},
	} {
		var env []string
		if kill.script != "" {
			env = append(env, wrapCryptsetup(t, kill.script))
		}
		if !killed(t, dir, "mount", kill.event, env...) {
			t.Fatalf("the mount never got to %+v", kill)
		}
	}
	n = open(t, config(dir))
	check(t, encrypted.Write(n.Mount("db"), "at last"))
	n.WantCipherText("db")
	n.Unmount("db")
}

func rebuild(t *testing.T, dir string) {
	n, ctx := open(t, config(dir)), t.Context()
	n.Create("db", 24*mib, true)
	check(t, encrypted.Write(n.Mount("db"), "kept"))
	n.Must(rekey(n, "key-2"))
	lose := func(files ...string) {
		check(t, n.Close())
		for _, file := range files {
			check(t, os.RemoveAll(filepath.Join(dir, "root", file)))
		}
		result, err := manager.Rebuild(ctx, withoutKeys(dir))
		check(t, err)
		n = open(t, config(dir))
		if v := n.Show("db"); v.State != manager.StateInUse || !strings.HasPrefix(v.Device, "/dev/dm-") {
			t.Fatalf("the rebuild gave %+v and %+v", result, v)
		}
	}
	if lose("state.db"); n.Show("db").Layer != encrypted.Under("key-2") {
		t.Fatalf("the receipt gave %+v", n.Show("db").Layer)
	}
	if lose("state.db", "receipts", "identity", "marks"); n.Show("db").Layer != encrypted.Under("key-2") {
		t.Fatalf("the tags gave %+v", n.Show("db").Layer)
	}
	n.Unmount("db")
	encrypted.Want(t, n.Mount("db"), "kept")
	n.Unmount("db")
	identity, err := os.ReadFile(filepath.Join(dir, "root", "identity"))
	check(t, err)
	berthcmd.WantText(t, string(identity), `"version":2`)
}

func foreign(t *testing.T, dir string) {
	n, ctx := open(t, config(dir)), t.Context()
	files := filepath.Join(dir, "files")
	check(t, os.Mkdir(files, 0o700))
	check(t, encrypted.Write(filepath.Join(files, "file"), "from elsewhere"))
	for _, format := range []string{"luks1", "luks2"} {
		image := foreignImage(t, t.TempDir(), passphrase("key-1"), "--type", format)
		check(t, cryptsetup(passphrase("key-1"), "open", image, "foreign"))
		check(t, exec.Command("mkfs.ext4", "-q", "-d", files, "/dev/mapper/foreign").Run())
		check(t, cryptsetup("", "close", "foreign"))
		before := digest(t, image)

		importAs(n, "db", image, volume.Spec{Access: volume.SingleNodeReaderOnly, Layer: encrypted.Under("key-2")})
		wantError(t, mountError(n, "db"), volume.ErrInvalid, "secret key-2 does not open it")
		n.Must(rekey(n, "key-1"))
		encrypted.Want(t, n.Mount("db"), "from elsewhere")
		if n.Unmount("db"); digest(t, image) != before {
			t.Fatal("a wrong key or a reader changed the image")
		}
		n.Must(n.Update(ctx, manager.UpdateRequest{Volume: "db", Access: volume.SingleNodeWriter}))
		n.Must(n.Expand(ctx, manager.ExpandRequest{Volume: "db", Size: 24 * mib}))
		if room := encrypted.Room(t, n.Mount("db")); room < 14*mib {
			t.Fatalf("it has room for %d bytes after growth", room)
		}
		n.Unmount("db")
		n.Must(n.Forget(ctx, manager.ForgetRequest{Volume: "db"}))
	}

	image := filepath.Join(dir, "plain.img")
	check(t, exec.Command("mkfs.ext4", "-q", "-d", files, image, "20M").Run())
	before := digest(t, image)
	n.Must(n.Import(ctx, manager.ImportRequest{Name: "plain", Handle: image, FormatIfBlank: true, Options: manager.Options{Spec: volume.Spec{Layer: encrypted.Under("key-1")}}}))
	if wantError(t, mountError(n, "plain"), volume.ErrNeedsRepair, "no complete LUKS header"); digest(t, image) != before {
		t.Fatal("a volume with no header was written to")
	}
}

// followManual runs the page's examples in the guest's own root, which is thrown away.
func followManual(t *testing.T, dir string) {
	check(t, os.Symlink(testenv.Binary(t), filepath.Join(dir, "berth")))
	cmd := manual.Block{Text: "ln -sf /proc/self/fd/0 /dev/stdin; mkdir -p /var/lib/berth; mount -t tmpfs berth /var/lib/berth\n" + os.Getenv(scriptVar)}.Command()
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	if t.Logf("%s", out); err != nil {
		t.Fatal(err)
	}
	berthcmd.WantText(t, string(out), "the change has taken effect", "Encrypt: ", "\nhello\n")
}
