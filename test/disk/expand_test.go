package disk

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (v *vol) grow(size int64) {
	v.t.Helper()
	result, err := v.Expand(v.t.Context(), volume.ExpandRequest{Volume: v.Volume, Size: size})
	ok(v.t, err)
	v.Size = result.Size
}

func (v *vol) expandNode(global volume.GlobalMount) error {
	return v.ExpandNode(v.t.Context(), volume.ExpandNodeRequest{Volume: v.Volume, Device: v.device, Global: global})
}

// hasGrown mounts the volume and wants its file there, and at least so much room.
func (v *vol) hasGrown(atLeast int64) {
	v.t.Helper()
	ok(v.t, v.mount())
	if total := v.stats().Bytes.Total; total < atLeast {
		v.t.Fatalf("the filesystem has %d bytes, want at least %d", total, atLeast)
	}
	equal(v.t, "file", read(v.t, v.path()+"/file"), "kept")
}

func TestExpand(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		write(t, v.path()+"/file", "kept")
		step := v.Size
		v.grow(2 * step)
		err := v.expandNode(v.global)
		if fs == "ext4" && errors.Is(err, volume.ErrInUse) { // without CAP_SYS_RESOURCE
			ok(t, v.unmount())
			err = v.expandNode(volume.GlobalMount{})
		}
		ok(t, err)
		v.hasGrown(step * 3 / 2)
		ok(t, v.expandNode(v.global))

		ok(t, v.unmount())
		for _, size := range []int64{4 * step, 4*step + 4096, step} { // the second is too little to use
			v.grow(size)
			ok(t, v.expandNode(volume.GlobalMount{}))
		}
		equal(t, "size", v.Size, 4*step+4096)
		v.hasGrown(3 * step)
	})
}

func TestGrowthIsVerified(t *testing.T) {
	v := newNode(t).formatted("ext4")
	v.grow(4 * small)
	fakeTool(t, "resize2fs", "true")
	if err := v.expandNode(volume.GlobalMount{}); err == nil {
		t.Fatal("growth that did not happen was a success")
	}
}

func TestResizeOutlivesItsParent(t *testing.T) {
	if device, isChild := childsDevice(); isChild {
		t.Fatal(disk.Mounter{}.ExpandNode(t.Context(), volume.ExpandNodeRequest{Device: device}))
	}
	v := newNode(t).mounted("ext4")
	write(t, v.path()+"/file", "kept")
	ok(t, v.unmount())
	v.grow(4 * small)
	run(t, "losetup", "--set-capacity", v.device.Path)
	resize2fs, err := exec.LookPath("resize2fs")
	ok(t, err)
	gate := filepath.Join(t.TempDir(), "gate")
	fakeTool(t, "resize2fs", fmt.Sprintf(`: > %q; while [ -e %[1]q ]; do sleep 0.01; done; exec %q "$@"`, gate, resize2fs))
	kill := startChild(t, v.device)
	eventually(t, "resize2fs to start", func() bool { _, err := os.Stat(gate); return err == nil })
	kill()
	ok(t, os.Remove(gate))
	v.hasGrown(3 * small) // the mount waits for it
}

func TestInterruptedGrowthMendsItself(t *testing.T) {
	v := newNode(t).mounted("ext4")
	write(t, v.path()+"/file", "kept")
	ok(t, v.unmount())
	v.grow(4 * small)
	t.Run("power cut", func(t *testing.T) {
		// What resize2fs leaves halfway: the error bit, and a bad resize inode.
		fakeTool(t, "resize2fs", `debugfs -w -R "clri <7>" "$1"; debugfs -w -R "ssv state 3" "$1"; kill -9 $$`)
		if err := v.expandNode(volume.GlobalMount{}); err == nil {
			t.Fatal("a killed resize2fs was a success")
		}
	})
	v.hasGrown(0)
	ok(t, v.unmount())
	ok(t, v.expandNode(volume.GlobalMount{}))

	// Other damage still waits for a person.
	run(t, "debugfs", "-w", "-R", "clri <7>", v.device.Path)
	run(t, "debugfs", "-w", "-R", "ssv state 3", v.device.Path)
	fails(t, v.mount(), volume.ErrNeedsRepair)
	ok(t, v.repair())
	v.hasGrown(3 * small)
}
