//go:build backends

package csi

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
	"github.com/berth-volumes/berth/util/secretdir"
)

// ladders has every combination of the attach and stage capabilities.
var ladders = map[string]csitest.Options{
	"attach and stage": {},
	"attach":           {NoStage: true},
	"stage":            {NoAttach: true},
	"neither":          {NoAttach: true, NoStage: true},
}

// conform runs the suite on xfs, which can grow while mounted.
func conform(t *testing.T, config csi.Config, handle string) {
	t.Helper()
	testenv.RequireTools(t, "mkfs.xfs", "xfs_growfs")
	suite := volumetest.Config{New: func() volume.Plugin { return csi.New(config) }, Secrets: resolve, Dir: testenv.Dir(t), Handle: handle}
	suite.Options.FS = "xfs"
	t.Run("suite", func(t *testing.T) { volumetest.Run(t, suite) }) // so that it has cleaned up on return
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, options := range ladders {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.OddCapabilities, options.PageSize = true, 1
			options.NodeExpansion = name == "neither"
			backend := csitest.New(t, options)
			conform(t, csi.Config{Endpoint: backend.Start("node-1").Endpoint}, "")
			backend.RequireEmpty()
		})
	}
}

func TestConformanceOfEveryProfile(t *testing.T) {
	t.Parallel()
	testenv.RequireTools(t, "mkfs.xfs", "xfs_growfs")
	for name, options := range csistate.Profiles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := csitest.New(t, options)
			config := csi.Config{Endpoint: backend.Start("node-1").Endpoint}
			if !options.Directories {
				config.FS = "xfs"
			}
			suite := volumetest.Config{New: func() volume.Plugin { return csi.New(config) }, Dir: testenv.Dir(t), SnapshotParameters: options.SnapshotNeeds}
			if suite.Options.Parameters = options.Backend; options.AttachedSnapshotNeeds != nil {
				suite.SnapshotParameters = options.AttachedSnapshotNeeds
			}
			t.Run("suite", func(t *testing.T) { volumetest.Run(t, suite) })
			backend.RequireEmpty()
		})
	}
}

func TestConformanceWithSeparateEndpointsAndOfflineGrowth(t *testing.T) {
	t.Parallel()
	backend := csitest.New(t, csitest.Options{Zone: "a", OfflineExpansion: true, Without: []string{"GET_VOLUME", "PUBLISH_READONLY", "GET_VOLUME_STATS"}})
	conform(t, csi.Config{Endpoint: backend.StartNode("node-1").Endpoint, ControllerEndpoint: backend.StartController().Endpoint}, "")
	backend.RequireEmpty()
}

func TestConformanceWithAPathRootAndATargetThatMustExist(t *testing.T) {
	t.Parallel()
	dir := testenv.Dir(t)
	outside, inside := filepath.Join(dir, "shared"), filepath.Join(dir, "as-the-driver-sees-it")
	must(t, os.Symlink(outside, inside))
	backend := csitest.New(t, csitest.Options{WantsTarget: true, PathRoot: inside})
	conform(t, csi.Config{Endpoint: backend.Start("node-1").Endpoint, CreateTarget: true, PathRoot: outside, DriverPathRoot: inside}, "")
	backend.RequireEmpty()
	left, _ := filepath.Glob(filepath.Join(outside, "*/*/*"))
	want(t, "left under the path root", strings.Join(left, " "), "")
}

func TestConformanceWithANodeServiceOnly(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{NoAttach: true, Directories: true})
	v := r.create("share", volume.Spec{})
	r.backend.SetOptions(csitest.Options{NoController: true, Directories: true, AnyContext: true})
	conform(t, csi.Config{Endpoint: r.backend.StartNode("node-2").Endpoint}, v.Handle)
	r.wantReleased()
}

func TestTheSuiteSparesAVolumeThatIsNotEmpty(t *testing.T) {
	t.Parallel()
	backend := csitest.New(t, csitest.Options{NoAttach: true, Directories: true})
	n := berthcmd.New(t, fmt.Sprintf("plugins: {nas: {type: csi, endpoint: %q}}", backend.Start("node-1").Endpoint))
	for _, name := range []string{"db", "empty"} {
		n.Run("create", name, "--plugin", "nas", "--size", "16Mi")
	}
	berthcmd.PutData(t, n.Run("mount", "db", "--workload", "w"), "kept")
	n.Run("unmount", "db", "--workload", "w")
	backend.SetOptions(csitest.Options{NoController: true, Directories: true, AnyContext: true})
	tester := berthcmd.New(t, fmt.Sprintf("plugins: {nas: {type: csi, endpoint: %q}}", backend.StartNode("node-2").Endpoint))
	args := []string{"plugins", "test", "nas", "--dir", testenv.Dir(t), "--only", "ladder", "--overwrite"}
	if result := tester.Try(append(args, n.Show("db").Handle)...); result.Status != 2 || !strings.Contains(result.Stderr, "not shown to be empty (it holds") {
		t.Fatalf("got %+v", result)
	}
	for range 2 {
		berthcmd.WantText(t, tester.Run(append(args, n.Show("empty").Handle)...), "passed")
	}
}

func TestOneCommandRunsTheSuiteOnAnEndpoint(t *testing.T) {
	t.Parallel()
	secret, secrets := map[string]string{"password": password}, t.TempDir()
	must(t, secretdir.Dir(secrets).Put("login", secret))
	backend := csitest.New(t, csitest.Options{Secret: secret})
	n := berthcmd.New(t, fmt.Sprintf("secrets: {dir: %s}\nplugins: {nas: {type: csi, endpoint: %q}}", secrets, backend.Start("node-1").Endpoint))
	args := []string{"plugins", "test", "nas", "--dir", testenv.Dir(t), "--fs", "xfs", "--param", "pool=ssd"}
	berthcmd.WantText(t, n.Run(append(args, "--secret", "login")...), "delete       passed", "errors       passed")
	if result := n.Try(append(args, "--only", "ladder")...); result.Status != 1 || !strings.Contains(result.Stdout, "Unauthenticated") {
		t.Fatalf("the suite did not fail without the secret: %+v", result)
	}
	backend.RequireEmpty()
}
