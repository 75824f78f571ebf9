//go:build backends

package luks_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/luks"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/encrypted"
	"github.com/berth-volumes/berth/test/internal/testenv"
	"github.com/berth-volumes/berth/util/sparse"
)

func rekey(n encrypted.Node, secret string) (manager.Volume, error) {
	return n.Update(n.T.Context(), manager.UpdateRequest{Volume: "db", Layer: encrypted.Under(secret)})
}

// Each round changes the key once more, and is killed a little later: at the manager's
// events, and then inside each cryptsetup that writes.
func TestAKillNeverLeavesAVolumeThatItsSecretDoesNotOpen(t *testing.T) {
	dir := testenv.Dir(t)
	image := foreignImage(t, dir, passphrase("key-0"))
	n := open(t, config(dir))
	importAs(n, "db", image, volume.Spec{Layer: encrypted.Under("key-0")})
	check(t, n.Close())

	round := 0
	try := func(event string, env ...string) bool {
		round++
		from, to := fmt.Sprint("key-", round-1), fmt.Sprint("key-", round)
		wasKilled := killed(t, dir, to, event, env...)
		n := open(t, config(dir))
		defer n.Close()
		v := n.Show("db")
		if !opens(image, passphrase(v.Layer.Secret)) {
			t.Fatalf("after a kill at %q %q, its secret %s does not open it", event, env, v.Layer.Secret)
		}
		if n.Must(n.Recover(t.Context(), manager.RecoverRequest{})); len(v.Operations) == 0 {
			n.Must(rekey(n, to))
		}
		if v = n.Show("db"); v.Layer.Secret != to || len(v.Operations) > 0 || !opens(image, passphrase(to)) || opens(image, passphrase(from)) || len(testenv.Loops(t, dir)) > 0 {
			t.Fatalf("after a kill at %q %q, the change to %s left %+v", event, env, to, v)
		}
		return wasKilled
	}
	for event := 1; try(fmt.Sprint(event)); event++ {
	}
	for _, action := range []string{"luksAddKey", "luksKillSlot"} {
		for milliseconds := 2; milliseconds < 64; milliseconds *= 2 {
			try("", wrapCryptsetup(t, fmt.Sprintf(`[ $2 != %s ] || { sleep 0.%03d; kill -9 $PPID; } >/dev/null 2>&1 3<&- & exec $real "$@"`, action, milliseconds)))
		}
	}
	if wantNowhere(t, dir, encrypted.Key); round < 30 {
		t.Errorf("there were only %d rounds", round)
	}
}

func TestTheKeyIsInNoCommandLineOrEnvironment(t *testing.T) {
	dir := testenv.Dir(t)
	n := open(t, config(dir))
	importAs(n, "db", foreignImage(t, dir, passphrase("key-1")), volume.Spec{Layer: encrypted.Under("key-1")})
	check(t, n.Close())
	killed(t, dir, "key-2", "", wrapCryptsetup(t, `{ echo "$@"; env; } >>`+dir+`/calls; exec $real "$@"`))
	calls, err := os.ReadFile(dir + "/calls")
	check(t, err)
	berthcmd.WantText(t, string(calls), "luksAddKey", "luksKillSlot")
	wantNowhere(t, dir, encrypted.Key)
}

func TestChangingTheKey(t *testing.T) {
	for _, format := range []string{"luks1", "luks2"} {
		dir := testenv.Dir(t)
		image, c := foreignImage(t, dir, "one\n", "--type", format), config(dir)
		secrets := map[string]volume.Secret{
			"key-file": {"passphrase": "one\n"}, "wrong": {"passphrase": "none"}, "empty": {"passphrase": "\r\n"}, "misnamed": {"key": "two"},
			"notepad": {"passphrase": "\uFEFFtwo\r\n"}, "echo": {"passphrase": "two\n"}, "binary": {"passphrase": "\x00\xff\n"},
		}
		c.Secrets = func(_ context.Context, ref string) (volume.Secret, error) {
			if secrets[ref] == nil {
				return nil, volume.Errorf(volume.ErrNotFound, "there is no secret %s", ref)
			}
			return secrets[ref], nil
		}
		n := open(t, c)
		importAs(n, "db", image, volume.Spec{Layer: encrypted.Under("wrong")})

		before := digest(t, image)
		for secret, words := range map[string]string{"echo": "secret wrong does not open it", "wrong": "does not open it", "absent": "no secret absent", "empty": "an empty one", "misnamed": `no entry "passphrase"`} {
			wantError(t, errorOf(rekey(n, secret)), volume.ErrInvalid, words)
		}
		wantError(t, errorOf(n.Expand(t.Context(), manager.ExpandRequest{Volume: "db", Size: 64 * mib})), volume.ErrInvalid, "does not open it")
		v, err := rekey(n, "key-file")
		if check(t, err); len(v.Operations) > 0 || !strings.Contains(fmt.Sprint(v.Warnings), "opened it already") || digest(t, image) != before {
			t.Fatalf("wrong keys, and naming the right one, changed the image or gave %+v", v)
		}

		n.Must(rekey(n, "notepad"))
		if !opens(image, "two") || opens(image, "one\n") {
			t.Fatal("the new key is not the line as it would be typed, or the old one stays")
		}
		if v, err = rekey(n, "echo"); err != nil || !strings.Contains(fmt.Sprint(v.Warnings), "the same passphrase") || !opens(image, "two") {
			t.Fatalf("another secret with the same passphrase gave %+v, %v", v, err)
		}
		n.Must(rekey(n, "binary"))
		if !opens(image, "\x00\xff\n") || opens(image, "two") {
			t.Fatal("a binary key was not taken whole")
		}
	}
}

func TestAnUnfinishedReencryptionIsLeftAlone(t *testing.T) {
	dir := testenv.Dir(t)
	image := foreignImage(t, dir, passphrase("key-1"))
	check(t, cryptsetup(passphrase("key-1"), "reencrypt", "--init-only", "--force-offline-reencrypt", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", image))
	before, n := digest(t, image), open(t, config(dir))
	importAs(n, "db", image, volume.Spec{Layer: encrypted.Under("key-1")})
	if wantError(t, errorOf(rekey(n, "key-2")), volume.ErrUnsupported, "reencryption"); digest(t, image) != before {
		t.Fatal("the image has changed")
	}
}

func TestTheDefaultIsArgon2id(t *testing.T) {
	dir := testenv.Dir(t)
	image, c := foreignImage(t, dir, passphrase("key-1")), config(dir)
	c.Layers = []volume.Layer{luks.New(luks.Config{})}
	n := open(t, c)
	importAs(n, "db", image, volume.Spec{Layer: encrypted.Under("key-1")})
	n.Must(rekey(n, "key-2"))
	data, err := os.ReadFile(image)
	if check(t, err); !strings.Contains(string(data[:16<<10]), `"argon2id"`) {
		t.Fatalf("the header is %q", data[4096:6000])
	}
}

func TestCopiesBelowTheCipherNeedNoKey(t *testing.T) {
	dir, ctx := testenv.Dir(t), t.Context()
	image, sealed := foreignImage(t, dir, passphrase("key-1")), manager.Options{Spec: volume.Spec{Layer: encrypted.Under("key-1")}}
	want := digest(t, image)
	n := open(t, config(dir))
	importAs(n, "db", image, sealed.Spec)
	n.Must(n.Provision(ctx, manager.ProvisionRequest{Name: "unused", Size: 32 * mib, Options: sealed}))
	wantError(t, errorOf(n.Provision(ctx, manager.ProvisionRequest{Name: "small", Size: 16 * mib, Options: sealed})), volume.ErrInvalid, "give a larger size")
	xfs := manager.Options{Spec: volume.Spec{FS: "xfs", Layer: sealed.Layer}}
	wantError(t, errorOf(n.Provision(ctx, manager.ProvisionRequest{Name: "small", Size: 300 * mib, Options: xfs})), volume.ErrInvalid, "300Mi, and 16Mi more")
	check(t, n.Close())

	n = open(t, withoutKeys(dir))
	wantError(t, errorOf(n.Provision(ctx, manager.ProvisionRequest{Name: "new", Size: 32 * mib, Options: sealed})), volume.ErrInvalid, "key-1")
	n.Must(n.Move(ctx, manager.MoveRequest{Volume: "db", Plugin: "other"}))
	n.Must(n.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "s"}))
	n.Must(n.Rollback(ctx, manager.RollbackRequest{Volume: "db", Snapshot: "s"}))
	n.Must(n.Provision(ctx, manager.ProvisionRequest{Name: "copy", Size: 12 * mib, Options: sealed, FromImage: n.Export(ctx, manager.ExportRequest{Volume: "db", Snapshot: "s"})}))
	for _, name := range []string{"db", "copy"} {
		if v := n.Show(name); v.Layer != sealed.Layer || v.FS != "" || v.Handle == image || digest(t, v.Handle) != want {
			t.Errorf("%+v is not a copy of the image, byte for byte", v)
		}
	}
	n.Must(n.Move(ctx, manager.MoveRequest{Volume: "unused", Plugin: "other"}))
	if data, err := os.ReadFile(n.Show("unused").Handle); err != nil || strings.Trim(string(data), "\x00") != "" {
		t.Errorf("the move of an unused volume wrote to it: %v", err)
	}

	plain := sparse.Read(strings.NewReader(strings.Repeat(encrypted.Plain, 512)), 5120, []sparse.Extent{{Length: 5120}})
	wantError(t, errorOf(n.Provision(ctx, manager.ProvisionRequest{Name: "plain", Size: 32 * mib, Options: sealed, FromImage: plain})), volume.ErrInvalid, "the image does not have the layer")
	wantNowhere(t, filepath.Join(dir, "images"), encrypted.Plain)
}

func TestDoctorSaysWhatANodeLacks(t *testing.T) {
	n := berthcmd.New(t, "layers: {luks: {pbkdf2Iterations: 10}}")
	berthcmd.WantText(t, n.Try("doctor").Stdout, "give at least 1000", "dm-crypt")
	if _, err := os.Stat("/sys/module/dm_crypt"); err != nil {
		berthcmd.WantText(t, n.Try("doctor").Stdout, "modprobe dm-crypt")
	}
	n.Configure("layers: {luks: {iterations: 10}}")
	berthcmd.WantText(t, n.Try("ls").Stderr, "pbkdf2Iterations")
	n.Configure("")
	berthcmd.WantText(t, n.Try("create", "db", "--size", "1Gi", "--encrypt", "").Stderr, "name the stored secret")
}
