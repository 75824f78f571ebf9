//go:build backends

package nfs

import (
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/dir"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func quotas(t *testing.T, mkfs string) {
	host := testenv.Dir(t)
	shell(t, `cd $1; modprobe -a quota_v2 xfs; truncate -s 320M image; $2 image; mkdir disk; mount -o loop,prjquota image disk`, host, mkfs)
	n := newNode(t, dir.New(dir.Config{Dir: host + "/disk/volumes"}))
	// ext4 lets a process with CAP_SYS_RESOURCE pass any limit.
	wantRoom := func(name string, fits bool) {
		t.Helper()
		out := shell(t, `cd $1; mkdir -p a; setpriv --bounding-set -sys_resource fallocate -l 6M a/file && echo fits || :`, n.mount(name))
		if strings.Contains(out, "fits") != fits {
			t.Errorf("6 MiB in %s: got %q", name, out)
		}
	}
	if n.create("data", "").SizeNotEnforced {
		t.Error("the size is shown as not enforced")
	}
	wantRoom("data", false)
	_, err := n.Expand(t.Context(), manager.ExpandRequest{Volume: "data", Size: 8 * mib})
	ok(t, err)
	wantRoom("data", true)
	_, err = n.Provision(t.Context(), manager.ProvisionRequest{Name: "copy", Clone: "data"})
	ok(t, err)
	n.mount("copy")
	v, err := n.Get(t.Context(), manager.GetRequest{Volume: "copy", Stats: true})
	ok(t, err)
	if v.Stats.Bytes.Total != 8*mib {
		t.Errorf("the copy has the usage %+v", v.Stats.Bytes)
	}
	n.unmount("data")
	n.unmount("copy")
	ok(t, n.tryDelete("data"))

	shell(t, `cd $1; umount disk; mount -o loop image disk`, host)
	mount, err := n.SetUp(t.Context(), manager.SetUpRequest{Volume: "copy", Workload: "web"})
	if err != nil || !strings.Contains(mount.Warning, "no longer enforced") {
		t.Errorf("without prjquota, got %+v and %v", mount, err)
	}
	_, err = n.Expand(t.Context(), manager.ExpandRequest{Volume: "copy", Size: 16 * mib})
	fails(t, err, volume.ErrUnsupported, "prjquota")
	n.unmount("copy")
	ok(t, n.tryDelete("copy"))
}
