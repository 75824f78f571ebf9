package deviceless

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/tmpfs"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func tmpfsNode(t *testing.T) node { return newNode(t, tmpfs.New(tmpfs.Config{})) }

func TestTmpfsConformance(t *testing.T) {
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return tmpfs.New(tmpfs.Config{}) }})
}

func TestTmpfsHasItsSizeAndLastsWhileClaimed(t *testing.T) {
	n := tmpfsNode(t)
	equal(t, "ephemeral", n.create("data").Ephemeral, true)
	file, data := n.mount("data")+"/file", make([]byte, 2*mib)
	fails(t, os.WriteFile(file, data, 0o600), unix.ENOSPC, "")
	_, err := n.Expand(t.Context(), manager.ExpandRequest{Volume: "data", Size: 2 * mib})
	ok(t, err)
	ok(t, os.WriteFile(file, data, 0o600))
	equal(t, "state", n.unmount("data").State, manager.StateCreated)
	equal(t, "files", count(t, n.mount("data")), 0)

	for _, option := range []string{"noexec,size=1g", "nr_blocks=0", "no-such-option"} {
		options := manager.Options{Spec: volume.Spec{MountOptions: []string{option}}}
		_, err = n.Provision(t.Context(), manager.ProvisionRequest{Name: "bad", Size: mib, Options: options})
		fails(t, err, volume.ErrInvalid, "option")
	}
	ok(t, n.tryImport("endless", "handle"))
	fails(t, n.tryMount("endless"), volume.ErrInvalid, "without a size")
}

func TestTmpfsKeepsItsFilesWhileAContainerHasThem(t *testing.T) {
	n := tmpfsNode(t)
	n.create("data")
	path := n.mount("data")
	write(t, path+"/file", "kept")
	pid, stop := container(t, path)
	v := n.unmount("data")
	equal(t, v.LastError, strings.Contains(v.LastError, fmt.Sprint("process ", pid)), true)
	equal(t, "file", read(t, n.mount("data")+"/file"), "kept")
	stop()
	equal(t, "state", n.unmount("data").State, manager.StateCreated)
}

func TestTmpfsHasNoEmptyTwin(t *testing.T) {
	n := tmpfsNode(t)
	n.create("data")
	write(t, n.mount("data")+"/file", "kept")
	ok(t, unix.Unmount(testenv.Mounts(t, n.Root()+"/plugins")[0], 0))
	_, err := n.SetUp(t.Context(), manager.SetUpRequest{Volume: "data", Workload: "second"})
	fails(t, err, volume.ErrConflict, "its files are only at")
	n.unmount("data")
	equal(t, "mounts", len(testenv.Mounts(t, n.Root())), 0)
}
