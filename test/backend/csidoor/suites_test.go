//go:build backends && ceph

package csidoor

import (
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Growth of a mounted ext4 needs a capability that build machines may lack, so some suites use xfs.
const (
	onXFS   = "classes: {test: {plugin: %s, fs: xfs, size: 320Mi}}\ndefaultClass: test\n"
	xfsSize = 320 << 20
)

func (d *door) passSanity(access string, size int) {
	program, err := sanity()
	check(d.t, err)
	out, err := exec.Command(program, "--ginkgo.no-color", "--ginkgo.seed=1", "--csi.endpoint="+d.endpoint, "--csi.testvolumeaccesstype="+access,
		"--csi.mountdir="+d.path("mount"), "--csi.stagingdir="+d.path("staging"),
		fmt.Sprint("--csi.testvolumesize=", size), fmt.Sprint("--csi.testvolumeexpandsize=", size+32<<20)).CombinedOutput()
	summary := regexp.MustCompile(`SUCCESS! -- [3-9]\d Passed \| 0 Failed.*`).Find(out)
	if err != nil || summary == nil {
		d.t.Fatalf("%v\n%s", err, out)
	}
	d.t.Log(string(summary))
	d.wantNothingLeft()
}

func TestSanity(t *testing.T) {
	for name, run := range map[string]func(*testing.T){
		"loop":       func(t *testing.T) { newDoor(t, fmt.Sprintf(onXFS, "loop")).passSanity("mount", xfsSize) },
		"loop block": func(t *testing.T) { newDoor(t, "").passSanity("block", size) },
		"dir":        func(t *testing.T) { newDoor(t, "plugins: {dir: {}}").passSanity("mount", size) },
		// Under the name of the built-in plugin, it is the only one.
		"tutorial": func(t *testing.T) {
			program := func(n *berthcmd.Node) { n.Program = testenv.Build(t, "docs/example/berth-sparse") }
			newDoor(t, "plugins: {loop: {type: sparse}}\n"+fmt.Sprintf(onXFS, "loop"), program).passSanity("mount", xfsSize)
		},
		"rbd in a cluster": func(t *testing.T) {
			d := newDoor(t, onCeph(t)+member("a", rig.StartEtcd(t, rig.EtcdConfig{}))+fmt.Sprintf(onXFS, "rbd"), withCephKey)
			testenv.Eventually(t, "Ceph has usage figures", func() bool { return errOf(d.GetCapacity(t.Context(), &pb.GetCapacityRequest{})) == nil })
			d.passSanity("mount", xfsSize)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t)
		})
	}
}

func TestTheCSIPluginConformsThroughTheDoor(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "")
	suite := volumetest.Config{New: func() volume.Plugin { return csi.New(csi.Config{Endpoint: d.endpoint}) }, Dir: testenv.Dir(t)}
	suite.Options.FS = "xfs"
	t.Run("suite", func(t *testing.T) { volumetest.Run(t, suite) }) // so that it has cleaned up on return
	d.wantNothingLeft()
}
