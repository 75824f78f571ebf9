package disk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestFormatAndWipe(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		equal(t, "type", v.probe().FS, fs)
		write(t, v.path()+"/file", "needle")
		wipe := volume.WipeRequest{Volume: v.Volume, Device: v.device}
		if fs == "ext4" {
			fails(t, v.Wipe(t.Context(), wipe), volume.ErrInUse)
			fails(t, v.format(), volume.ErrInUse)
		}
		ok(t, v.unmount())
		ok(t, v.Wipe(t.Context(), wipe))
		equal(t, "contents", v.probe(), volume.Contents{Blank: true})
		_, err := unix.Seek(int(open(t, v.Handle, os.O_RDONLY).Fd()), 0, unix.SEEK_DATA)
		equal(t, "search for data", err, error(unix.ENXIO))
	}, "ext2", "ext3", "ext4", "xfs", "btrfs")
}

func TestSmallestSizesWork(t *testing.T) {
	t.Parallel()
	for fs, size := range map[string]int64{"ext4": 2 * mib, "xfs": 300 * mib, "btrfs": 109 * mib} {
		v := newNode(t).connected(volume.Spec{FS: fs}, size)
		_, err := v.Prepare(t.Context(), volume.PrepareRequest{Spec: v.Spec, Size: size - 4096, Blank: true})
		fails(t, err, volume.ErrInvalid, fmt.Sprintf("%dMi", size/mib))
		ok(t, v.format())
		ok(t, v.mount())
	}
}

func TestOneByteIsNotBlank(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{}, large)
	open(t, v.device.Path, os.O_RDONLY) // keeps the device's page cache
	for _, offset := range []int64{0, mib, 8*mib + 1024, 64 * mib, large / 4, 128 * mib, large - 1} {
		_, err := open(t, v.device.Path, os.O_RDONLY).ReadAt(make([]byte, 1), offset)
		ok(t, err)
		equal(t, "before", v.probe(), volume.Contents{Blank: true})
		writeAt(t, v.Handle, offset, "x") // behind the cache, as another node would
		equal(t, fmt.Sprint("with a byte at ", offset), v.probe(), volume.Contents{})
		writeAt(t, v.Handle, offset, "\x00")
	}
}

func TestReadOnlyOrUnreadableIsNotBlank(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{}, small)
	ok(t, v.connect(true))
	equal(t, "contents", v.probe(), volume.Contents{})
	fails(t, v.format(), volume.ErrInvalid, "read-only")

	ok(t, os.Truncate(v.Handle, 0))
	run(t, "losetup", "--set-capacity", v.device.Path)
	_, err := v.Probe(t.Context(), volume.ProbeRequest{Device: v.device})
	fails(t, err, volume.ErrUnavailable)
}

func TestLostSuperblockIsRepairedNotFormatted(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		write(t, v.path()+"/file", "kept")
		ok(t, v.unmount())
		offset := map[string]int64{"btrfs": 64 << 10}[fs]
		writeAt(t, v.device.Path, offset, strings.Repeat("\x00", map[string]int{"ext4": 2048, "xfs": 512, "btrfs": 4096}[fs]))
		equal(t, "contents", v.probe(), volume.Contents{})
		fails(t, v.mount(), volume.ErrNeedsRepair, `repair volume "data"`)
		err := v.repair()
		if fs == "btrfs" && err != nil { // some versions of its tools need the primary's signature
			fails(t, err, volume.ErrNeedsRepair)
			return
		}
		ok(t, err)
		ok(t, v.mount())
		equal(t, "file", read(t, v.path()+"/file"), "kept")
	})
}

func TestADiskWithNoFilesystemIsNotCalledDamaged(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).connected(volume.Spec{FS: fs}, large)
		for _, err := range []error{v.mount(), v.repair()} {
			if !errors.Is(err, volume.ErrNeedsRepair) || !strings.Contains(err.Error(), "is blank") || !slices.Contains(volume.Remedies(err), volume.DoWipe.On("data")) {
				t.Errorf("a blank disk: %v", err)
			}
		}
		writeAt(t, v.Handle, 13*mib, "data where no probe looks")
		equal(t, "contents", v.probe(), volume.Contents{Blank: true})
		before := digest(t, v.Handle)
		if fs == "ext4" {
			fails(t, v.repair(), volume.ErrUnsupported, "nothing shows")
		} else {
			fails(t, v.repair(), volume.ErrNeedsRepair, "no filesystem")
		}
		equal(t, "the disk", digest(t, v.Handle), before)
	})
}

func TestUnfinishedXFSIsNoFilesystem(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("xfs")
	writeAt(t, v.device.Path, 126, "\x01")
	equal(t, "contents", v.probe(), volume.Contents{})
	ok(t, v.format())
	ok(t, v.mount())
}

func TestStaleDeviceIsRefused(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	v.device.Sequence--
	fails(t, v.format(), volume.ErrNotFound)
	fails(t, v.mount(), volume.ErrNotFound)
	fails(t, v.Wipe(t.Context(), volume.WipeRequest{Device: v.device}), volume.ErrNotFound)
	v.device.Sequence++
	equal(t, "contents", v.probe(), volume.Contents{FS: "ext4"})
}

func TestMkfsOptions(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{MkfsOptions: []string{"-L my data; $(x)"}}, small)
	ok(t, v.format())
	equal(t, "label", run(t, "e2label", v.device.Path), "my data; $(x)")
	for _, option := range []string{"-O no_such_feature", "-n", v.Handle} {
		v.MkfsOptions = []string{option}
		fails(t, v.format(), volume.ErrInvalid, "mkfs option")
	}
}

func TestFailedFormatLeavesBlank(t *testing.T) {
	v := newNode(t).connected(volume.Spec{}, small)
	fakeTool(t, "mkfs.ext4", `mke2fs "$@"; echo broke; exit 1`)
	if err := v.format(); err == nil || !strings.Contains(err.Error(), "broke") {
		t.Fatalf("got %v, want mkfs's words", err)
	}
	equal(t, "contents", v.probe(), volume.Contents{Blank: true})
}

func TestFormatOnFullDisk(t *testing.T) {
	t.Parallel()
	images := scratch(t, "tmpfs", "size=128k")
	v := newNodeWith(t, loop.Config{Dir: images, Overcommit: true}).connected(volume.Spec{}, large)
	fails(t, v.format(), volume.ErrNoSpace, "full")
	equal(t, "contents", v.probe(), volume.Contents{Blank: true})
	ok(t, v.disconnect())
}

// stallTool makes a tool wait for good, and returns a test for its being alive.
func stallTool(t *testing.T, name string) (alive func() bool) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	fakeTool(t, name, fmt.Sprintf(`echo $$ > %q; exec sleep 120`, pidFile))
	return func() bool {
		pid, _ := os.ReadFile(pidFile)
		command, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/cmdline")
		return strings.HasPrefix(string(command), "sleep")
	}
}

func TestCancelStopsMkfs(t *testing.T) {
	v := newNode(t).connected(volume.Spec{}, small)
	alive := stallTool(t, "mkfs.ext4")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error)
	go func() { done <- v.Format(ctx, volume.FormatRequest{Device: v.device}) }()
	eventually(t, "mkfs to start", alive)
	cancel()
	fails(t, <-done, context.Canceled)
	equal(t, "mkfs alive", alive(), false)
}

// startChild runs the calling test again in a process that gets a device.
func startChild(t *testing.T, device volume.Device) (kill func()) {
	text, err := json.Marshal(device)
	ok(t, err)
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "BERTH_TEST_DEVICE="+string(text))
	ok(t, cmd.Start())
	kill = func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }
	t.Cleanup(kill)
	return kill
}

func childsDevice() (device volume.Device, isChild bool) {
	err := json.Unmarshal([]byte(os.Getenv("BERTH_TEST_DEVICE")), &device)
	return device, err == nil
}

func TestMkfsDiesWithItsParent(t *testing.T) {
	if device, isChild := childsDevice(); isChild {
		t.Fatal(disk.Mounter{}.Format(t.Context(), volume.FormatRequest{Device: device}))
	}
	v := newNode(t).connected(volume.Spec{}, small)
	alive := stallTool(t, "mkfs.ext4")
	kill := startChild(t, v.device)
	eventually(t, "mkfs to start", alive)
	kill()
	eventually(t, "mkfs to die", func() bool { return !alive() })
}

func TestCheckOnlyWhenAsked(t *testing.T) {
	v := newNode(t).mounted("ext4")
	write(t, v.path()+"/file", "kept")
	ok(t, v.unmount())
	e2fsck, err := exec.LookPath("e2fsck")
	ok(t, err)
	log := filepath.Join(t.TempDir(), "runs")
	write(t, log, "")
	fakeTool(t, "e2fsck", fmt.Sprintf(`echo >> %q; exec %q "$@"`, log, e2fsck))
	cycle := func(why string, runs int) {
		t.Helper()
		ok(t, v.mount())
		equal(t, "checks after "+why, len(read(t, log)), runs)
		equal(t, "file", read(t, v.path()+"/file"), "kept")
	}
	cycle("a clean unmount", 0)
	v.shutDown()
	ok(t, v.unmount())
	cycle("a crash", 1)
	ok(t, v.unmount())
	run(t, "debugfs", "-w", "-R", "ssv state 3", v.device.Path)
	cycle("errors", 2)

	ok(t, v.unmount())
	run(t, "debugfs", "-w", "-R", "clri <7>", v.device.Path)
	run(t, "debugfs", "-w", "-R", "ssv state 3", v.device.Path)
	fails(t, v.mount(), volume.ErrNeedsRepair, `repair volume "data"`)
	ok(t, v.repair())
	cycle("a repair", 4)
}

func TestRepairAfterCrash(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		write(t, v.path()+"/file", "kept")
		v.shutDown()
		ok(t, v.unmount())

		// Mounting without a replay would hide the file.
		v.Access = volume.SingleNodeReaderOnly
		ok(t, v.connect(true))
		fails(t, v.mount(), volume.ErrNeedsRepair, "replay")
		fails(t, v.repair(), volume.ErrNeedsRepair)

		v.Access = volume.SingleNodeWriter
		ok(t, v.connect(false))
		ok(t, v.repair())
		v.Access = volume.SingleNodeReaderOnly
		ok(t, v.connect(true))
		ok(t, v.mount())
		equal(t, "file", read(t, v.path()+"/file"), "kept")
	}, "ext4", "xfs")
}

func TestOnlyANewVolumeDefaultsToExt4(t *testing.T) {
	testenv.RequireTools(t, "mkfs.ext4")
	for size, want := range map[int64]string{small: "ext4", 0: ""} { // 0 is an import
		spec, err := disk.Mounter{}.Prepare(t.Context(), volume.PrepareRequest{Size: size, Blank: true})
		ok(t, err)
		equal(t, "filesystem", spec.FS, want)
	}
}
