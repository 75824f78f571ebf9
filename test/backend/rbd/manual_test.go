//go:build backends && ceph

package rbd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// adminNode gives the shell an /etc of its own, with the files of a Ceph admin.
const adminNode = `
mount -t tmpfs layer "$LAYER"
mkdir "$LAYER/upper" "$LAYER/work"
mount -t overlay -o "lowerdir=/etc,upperdir=$LAYER/upper,workdir=$LAYER/work" etc /etc
for dir in /etc/ceph /etc/berth; do mkdir -p $dir; mount -t tmpfs -o mode=755 empty $dir; done
ceph --conf "$RIG/ceph.conf" config generate-minimal-conf >/etc/ceph/ceph.conf
cp "$RIG/keyring" /etc/ceph/ceph.client.admin.keyring
rbd create --size 8M rbd/old
umask 022
`

func TestManual(t *testing.T) {
	c := sharedCluster(t)
	dir, layer := testenv.Dir(t), testenv.Dir(t)
	must(t, os.Symlink(testenv.Binary(t), filepath.Join(dir, "berth")))
	script := adminNode
	for _, block := range manual.Blocks(t, "docs/rbd.md") {
		switch block.Lang {
		case "yaml":
			script += fmt.Sprintf("cat >/etc/berth/config.yaml <<'END'\n%sEND\n", block.Text)
		case "sh":
			script += block.Text
		}
	}
	script += `
echo modes $(stat -c %a /etc/berth/secrets/ceph-user/key /etc/ceph/ceph.client.berth.keyring)
berth delete db
berth delete logs
`
	cmd := manual.Block{Text: script}.Command()
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	cmd.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "BERTH_ROOT=" + filepath.Join(dir, "root"), "RIG=" + c.Dir, "LAYER=" + layer}
	printed, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(printed), "\nmodes 600 600\n") {
		t.Fatalf("the examples failed, or others can read a key: %v\n%s", err, printed)
	}
	if key := c.run("ceph", "auth", "get-key", "client.berth"); strings.Contains(string(printed), key) {
		t.Fatal("the examples print the key")
	}
}
