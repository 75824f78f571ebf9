//go:build backends

package power

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// patience is far more than a loaded machine needs for one boot and its work.
const patience = 30 * time.Minute

// machine is a disk, a journal, and the guests that use them one after another.
type machine struct {
	disk, journal string
	guests        chan guest
}

type guest struct {
	*rig.VM
	err error
}

// newMachine starts each guest while the one before it works, since a boot takes as long as that work.
func newMachine(t *testing.T, boots int) machine {
	dir := testenv.Dir(t)
	testenv.RequireTools(t, "qemu-system-x86_64", "mkfs."+*rootFS)
	m := machine{filepath.Join(dir, "disk"), filepath.Join(dir, "journal"), make(chan guest)}
	check(t, os.WriteFile(m.journal, nil, 0o600))
	check(t, os.WriteFile(m.disk, nil, 0o600))
	check(t, os.Truncate(m.disk, 16<<30))
	if out, err := exec.Command("mkfs."+*rootFS, "-q", m.disk).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	go func() {
		defer close(m.guests)
		for ; boots > 0 && t.Context().Err() == nil; boots-- {
			vm, err := m.start(t.Context())
			m.guests <- guest{vm, err}
		}
	}()
	t.Cleanup(func() {
		for unused := range m.guests {
			if unused.VM != nil {
				unused.PowerOff()
			}
		}
	})
	return m
}

// start boots a guest and fills its caches of programs. It does not open the disk yet.
func (m machine) start(ctx context.Context) (*rig.VM, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	vm, err := rig.StartVM(ctx, rig.VMConfig{Args: []string{"-drive", "if=virtio,format=raw,file.locking=off,file=" + m.disk}})
	if err != nil {
		return nil, err
	}
	const warm = `modprobe -a ext4 "$1" && mkfs.ext4 -q /run/warm 4M && e2fsck -fp /run/warm && "$2" -test.list .`
	if printed, err := vm.Run(ctx, "sh", "-c", warm, "sh", *rootFS, self); err != nil {
		return vm, fmt.Errorf("%w\n%s", err, printed)
	}
	return vm, nil
}

// run has the next guest carry out the order, and cuts its power a delay after it asks for that.
func (m machine) run(t *testing.T, o order, delay time.Duration) {
	vm := <-m.guests
	if vm.VM != nil {
		defer vm.PowerOff()
	}
	check(t, vm.err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	o.Journal = filepath.Join(vm.Shared, "journal")
	o.Last = readJournal(t, m.journal).last
	check(t, os.Link(m.journal, o.Journal))
	text, err := json.Marshal(o)
	check(t, err)

	ended := make(chan error, 1)
	go func() {
		printed, err := vm.RunTests(ctx, "^"+t.Name()+"$", orderVar+"="+string(text))
		if err != nil || o.Event != 0 {
			err = fmt.Errorf("with -seed %d the guest failed: %w\n%s", *seed, err, printed)
		}
		ended <- err
	}()
	for {
		select {
		case err := <-ended:
			if err != nil {
				t.Fatalf("%v\n%s", err, vm.Console())
			}
			return
		case <-time.After(2 * time.Millisecond):
			if _, err := os.Stat(o.Journal + cutSuffix); err == nil {
				time.Sleep(delay)
				return
			}
		}
	}
}
