// Package volumetest is the conformance suite for volume plugins.
//
//	func TestMain(m *testing.M) { volumetest.Main(m) }
//
//	func TestConformance(t *testing.T) {
//		volumetest.Run(t, volumetest.Config{
//			New: func() volume.Plugin { return myplugin.New(myplugin.Config{}) },
//		})
//	}
//
// The suite may run against a backend that holds other volumes. It has three
// volumes and one snapshot at most at a time, all with names of the form
// volumetest-RANDOM-ROLE. It changes nothing else and deletes what it made, also
// after a failure. If it cannot, it names what is left. A few of its calls have
// a wrong secret, so the backend may log a failed login.
package volumetest

import (
	"os"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/conformance"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/mountns"
)

// Config is the argument of [Run]. Only New is required.
type Config struct {
	// New returns a plugin that has not been initialized. It is called for each
	// restart and for a second node, which has another [volume.Host]. Every plugin
	// that it returns must reach the same backend.
	New func() volume.Plugin
	// Options give every volume its filesystem, access mode, mount and mkfs
	// options, parameters and secrets. The others are not used.
	Options manager.Options
	// SnapshotParameters go with every snapshot.
	SnapshotParameters map[string]string
	// NoFreeze serves a backend that freezes the filesystem itself for a snapshot.
	NoFreeze bool
	// Size is the size of each volume, and the step by which one grows. It
	// defaults to 320 MiB, which is enough for every filesystem.
	Size    int64
	Secrets volume.SecretResolver
	// Node is the node's name. It defaults to the host name.
	Node string
	// Dir is where the suite makes its scratch directories. It defaults to
	// [os.TempDir]. A driver in another process must see mounts there.
	Dir string
	// Timeout bounds each call. It defaults to five minutes.
	Timeout time.Duration
	// Handle serves a plugin that cannot provision. It names an empty volume,
	// which the suite overwrites and does not delete.
	Handle string
}

// Main runs a package's tests in a private mount namespace, so that no mount
// outlives them. Call it from TestMain, unless the plugin shares mounts with a
// process that the tests did not start.
func Main(m *testing.M) { os.Exit(mountns.Run(m.Run, 0)) }

// Run holds a plugin to the contracts of package volume, with a subtest for each
// ability. A failure quotes the rule that was broken, and the other subtests still
// run. Last it logs a table of the abilities that passed, failed or are absent.
//
// Without the privilege to mount, Run skips the test, or fails it if the
// environment has CI=true.
func Run(t *testing.T, config Config) {
	t.Helper()
	if config.New == nil {
		t.Fatal("volumetest: Config.New is required")
	}
	if !conformance.Privileged() {
		const why = "volumetest mounts volumes, so it needs root: use go test -exec sudo"
		if os.Getenv("CI") == "true" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	show := func(t *testing.T, result conformance.Result) {
		for _, failure := range result.Failures {
			t.Errorf("\n%s", failure)
		}
	}
	var shown int
	report, err := conformance.Run(conformance.Config(config), func(name string, run func() conformance.Result) {
		t.Run(name, func(t *testing.T) { shown++; show(t, run()) })
	})
	for _, result := range report.Results[shown:] { // of the clean-up
		show(t, result)
	}
	for _, left := range report.Left {
		t.Errorf("left behind: %s", left)
	}
	if err != nil {
		t.Fatalf("volumetest: %v", err)
	}
	t.Logf("\n%s", report)
}
