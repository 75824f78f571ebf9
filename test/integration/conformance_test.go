package integration

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestLoopConforms(t *testing.T) {
	for _, fs := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fs, func(t *testing.T) {
			testenv.RequireTools(t, "mkfs."+fs)
			volumetest.Run(t, volumetest.Config{
				New:     func() volume.Plugin { return loop.New(loop.Config{}) },
				Options: options(volume.Spec{FS: fs}),
				Dir:     testenv.Dir(t),
			})
		})
	}
}

// share is the least plugin: it has no device, and its volumes are existing directories.
type share struct{ disk.Binder }

func (share) Name() string           { return "share" }
func (share) Init(volume.Host) error { return nil }

func (share) Info(context.Context) (volume.Info, error) {
	return volume.Info{Lacks: []volume.Capability{volume.CanBlock}}, nil
}

func (share) MountDevice(_ context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	if global, err := disk.Inspect(req.Path); !errors.Is(err, volume.ErrNotFound) {
		return global, err
	}
	if err := errors.Join(os.MkdirAll(req.Path, 0o700), unix.Mount(req.Volume.Handle, req.Path, "", unix.MS_BIND, "")); err != nil {
		return volume.GlobalMount{}, err
	}
	return disk.Inspect(req.Path)
}

func (share) UnmountDevice(_ context.Context, req volume.UnmountDeviceRequest) error {
	_ = unix.Unmount(req.Path, 0) // rmdir fails if this did
	if err := unix.Rmdir(req.Path); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func TestAPluginWithoutADeviceConforms(t *testing.T) {
	dir := testenv.Dir(t)
	export := mkdir(t, dir, "export")
	check(t, unix.Mount("tmpfs", export, "tmpfs", 0, ""))
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return share{} }, Handle: export, Dir: dir})
}

// flawed is the loop plugin with one breach of its contract.
type flawed struct {
	*loop.Plugin
	flaw string
}

func (p flawed) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	device, err := p.Plugin.Connect(ctx, req)
	if p.flaw == "tenure" {
		device.Tenure = rand.Text()
	}
	return device, err
}

func (p flawed) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	req.ReadOnly = req.ReadOnly && p.flaw != "writable"
	return p.Plugin.SetUp(ctx, req)
}

func (p flawed) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	if p.flaw == "empty restore" {
		req.Snapshot = nil
	}
	return p.Plugin.Provision(ctx, req)
}

func (p flawed) Validate(ctx context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	v, err := p.Plugin.Validate(ctx, req)
	if p.flaw == "size" {
		v.Size++
	}
	return v, err
}

func (p flawed) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	if p.flaw == "needs the device" && req.Device.Path == "" {
		return nil
	}
	return p.Plugin.Disconnect(ctx, req)
}

// Each flaw fails the suite in a child process, which must still leave the
// backend as it found it.
func TestTheSuiteFindsFlawsAndCleansUp(t *testing.T) {
	const flawVar, dirVar = "BERTH_TEST_FLAW", "BERTH_TEST_FLAW_DIR"
	if flaw, dir := os.Getenv(flawVar), os.Getenv(dirVar); flaw != "" {
		volumetest.Run(t, volumetest.Config{Size: size, Dir: dir, New: func() volume.Plugin {
			return flawed{loop.New(loop.Config{Dir: filepath.Join(dir, "backend")}), flaw}
		}})
		return
	}
	test := t.Name()
	for flaw, subtest := range map[string]string{
		"tenure": "steps", "needs the device": "steps", "writable": "read-only", "empty restore": "snapshot", "size": "import",
	} {
		t.Run(flaw, func(t *testing.T) {
			dir := testenv.Dir(t)
			bystander := filepath.Join(mkdir(t, dir, "backend"), "bystander.img")
			check(t, os.WriteFile(bystander, junk(4096), 0o600))
			child := testenv.Self(flawVar+"="+flaw, dirVar+"="+dir)
			child.Args = []string{os.Args[0], "-test.run=^" + test + "$/^" + subtest + "$"}
			out, err := child.CombinedOutput()
			if err == nil || !strings.Contains(string(out), "--- FAIL: "+test+"/"+subtest) {
				t.Fatalf("the suite did not fail at %s:\n%s", subtest, out)
			}
			if flaw == "needs the device" { // with which nothing can clean up
				return
			}
			want(t, "devices and mounts left", len(testenv.Loops(t, dir))+len(testenv.Mounts(t, dir)), 0)
			stat(t, bystander)
			check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() && path != bystander {
					t.Errorf("%s is left after:\n%s", path, out)
				}
				return err
			}))
		})
	}
}
