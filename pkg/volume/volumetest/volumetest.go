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
// The suite may run against a backend that holds other volumes. It makes five
// volumes, three at most at a time, and two snapshots, all with names of the
// form volumetest-RANDOM-ROLE. It changes nothing else and deletes what it
// made, also after a failure. If it cannot, it names what is left.
package volumetest

import (
	"cmp"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/mountns"
)

// Config is the argument of [Run]. Only New is required.
type Config struct {
	// New returns a plugin that has not been initialized. It is called for each
	// restart, and every plugin that it returns must reach the same backend.
	New func() volume.Plugin
	// Options apply to every volume. The suite sets Block and the claims' own
	// options itself.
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

// cases is in the order that needs the fewest attachments and the least copying.
var cases = []struct {
	name  string
	needs []volume.Capability
	run   func(*suite, *testing.T)
}{
	{"steps", nil, (*suite).steps},
	{"ladder", nil, (*suite).ladder},
	{"read-only", nil, (*suite).readOnly},
	{"sub-path", nil, (*suite).subPath},
	{"owner", nil, (*suite).owner},
	{"stats", []volume.Capability{volume.CanStats}, (*suite).stats},
	{"snapshot", []volume.Capability{volume.CanProvision, volume.CanSnapshot}, (*suite).snapshot},
	{"clone", []volume.Capability{volume.CanProvision, volume.CanClone}, (*suite).clone},
	{"block", []volume.Capability{volume.CanProvision, volume.CanBlock}, (*suite).block},
	{"list", []volume.Capability{volume.CanList}, (*suite).list},
	{"capacity", []volume.Capability{volume.CanCapacity}, (*suite).capacity},
	{"busy", nil, (*suite).busy},
	{"repair", []volume.Capability{volume.CanRepair}, (*suite).repair},
	{"wipe", []volume.Capability{volume.CanWipe}, (*suite).wipe},
	{"import", nil, (*suite).reimport},
	{"expand", []volume.Capability{volume.CanExpand}, (*suite).expand},
	{"delete", []volume.Capability{volume.CanProvision, volume.CanDelete}, (*suite).delete},
}

// Run puts a plugin through its contract, directly and under a manager, with a
// subtest for each ability. It logs the abilities that the plugin lacks, and
// stops at the first subtest that fails, since they share a volume.
//
// Without the privilege to mount, Run skips the test, or fails it if the
// environment has CI=true.
func Run(t *testing.T, config Config) {
	t.Helper()
	if config.New == nil {
		t.Fatal("volumetest: Config.New is required")
	}
	if !privileged(unix.CAP_SYS_ADMIN) {
		const why = "volumetest mounts volumes, so it needs root: use go test -exec sudo"
		if os.Getenv("CI") == "true" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	config.Size = cmp.Or(config.Size, 320<<20)
	config.Timeout = cmp.Or(config.Timeout, 5*time.Minute)
	config.Options.Block = false
	config.Options.SubPath, config.Options.Owner, config.Options.Mode = "", nil, nil

	s := newSuite(t, config)
	if !s.can(volume.CanProvision) && config.Handle == "" {
		t.Fatal("volumetest: the plugin cannot provision, so set Config.Handle to an empty volume")
	}
	for _, c := range cases {
		if lacks := slices.DeleteFunc(slices.Clone(c.needs), s.can); len(lacks) > 0 {
			t.Logf("left out %s: the plugin lacks %v", c.name, lacks)
		} else if !t.Run(c.name, func(t *testing.T) { c.run(s, t) }) {
			return
		}
	}
}

// privileged reports whether this process has the capability.
func privileged(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}
