// Package conformance holds a plugin to the contracts of pkg/volume. It is the
// suite behind volumetest.Run and the command line, and needs no testing.T.
//
// A case calls the plugin as a manager would, and then asks the kernel and the
// backend whether the call had its effect. A check that fails panics with a
// [Failure], which ends that case alone.
package conformance

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Config is volumetest.Config, which describes the fields.
type Config struct {
	New                func() volume.Plugin
	Options            manager.Options
	SnapshotParameters map[string]string
	NoFreeze           bool
	Size               int64
	Secrets            volume.SecretResolver
	Node               string
	Dir                string
	Timeout            time.Duration
	Handle             string
}

// Status is how a case ended.
type Status string

// A case is absent if the plugin lacks the ability that it is about.
const (
	Passed Status = "passed"
	Failed Status = "failed"
	Absent Status = "absent"
)

// Failure is one breach of a contract.
type Failure struct {
	// Rule quotes the contract. It is empty if the suite's own work failed.
	Rule string `json:"rule,omitempty"`
	Seen string `json:"seen"`
}

func (f Failure) String() string {
	if where, text, ok := strings.Cut(f.Rule, ": "); ok {
		return fmt.Sprintf("rule (%s): %s\nseen: %s", where, text, f.Seen)
	}
	return f.Seen
}

// Result is the outcome of one case.
type Result struct {
	Ability  string    `json:"ability"`
	Status   Status    `json:"status"`
	Failures []Failure `json:"failures,omitempty"`
	// Notes say what the case left out, and why.
	Notes []string `json:"notes,omitempty"`
}

// Report is the outcome of a run.
type Report struct {
	Results []Result `json:"results"`
	// Left names what the suite made and could not remove.
	Left []string `json:"left,omitempty"`
}

// OK reports whether no case failed and nothing is left.
func (r Report) OK() bool {
	return len(r.Left) == 0 && !slices.ContainsFunc(r.Results, func(result Result) bool { return result.Status == Failed })
}

// String returns the table of abilities.
func (r Report) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ABILITY\tRESULT\tNOTES")
	for _, result := range r.Results {
		fmt.Fprintf(table, "%s\t%s\t%s\n", result.Ability, result.Status, cmp.Or(strings.Join(result.Notes, "; "), "-"))
	}
	_ = table.Flush() // a builder takes every write
	return text.String()
}

type testCase struct {
	name  string
	needs []volume.Capability
	run   func(*suite)
}

// cases is in the order that needs the fewest attachments.
var cases = []testCase{
	{"plugin", nil, testPlugin},
	{"steps", nil, testSteps},
	{"claims", nil, testClaims},
	{"sub-path", nil, testSubPath},
	{"owner", nil, testOwner},
	{"busy", nil, testBusy},
	{"lost-mount", nil, testLostMount},
	{"dead-mount", nil, testDeadMount},
	{"stats", []volume.Capability{volume.CanStats}, testStats},
	{"freeze", nil, testFreeze},
	{"validate", nil, testValidate},
	{"capacity", []volume.Capability{volume.CanCapacity}, testCapacity},
	{"list", []volume.Capability{volume.CanList}, testList},
	{"provision", []volume.Capability{volume.CanProvision}, testProvision},
	{"two-volumes", []volume.Capability{volume.CanProvision}, testTwoVolumes},
	{"snapshot", []volume.Capability{volume.CanProvision, volume.CanSnapshot}, testSnapshot},
	{"clone", []volume.Capability{volume.CanProvision, volume.CanClone}, testClone},
	{"block", []volume.Capability{volume.CanProvision, volume.CanBlock}, testBlock},
	{"format", nil, testFormat},
	{"repair", []volume.Capability{volume.CanRepair}, testRepair},
	{"extents", nil, testExtents},
	{"wipe", []volume.Capability{volume.CanWipe}, testWipe},
	{"reboot", nil, testReboot},
	{"second-node", nil, testSecondNode},
	{"fence", []volume.Capability{volume.CanProvision, volume.CanFence}, testFence},
	{"read-only", nil, testReadOnly},
	{"errors", nil, testErrors},
	{"expand", []volume.Capability{volume.CanExpand}, testExpand},
	{"delete", []volume.Capability{volume.CanProvision, volume.CanDelete}, testDelete},
	{"sweep", nil, testSweep},
	{"ladder", nil, testUnderManager},
}

// Abilities returns the names of the cases.
func Abilities() (names []string) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}

// Privileged reports whether this process may mount, which the suite needs.
func Privileged() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// Run offers each case to the caller, who runs it or leaves it out. The error
// says why no case could run.
func Run(config Config, offer func(name string, run func() Result)) (Report, error) {
	s, err := newSuite(config)
	if err != nil {
		return Report{}, err
	}
	return s.runAll(offer)
}

func newSuite(config Config) (*suite, error) {
	config.Size = cmp.Or(config.Size, 320<<20)
	config.Timeout = cmp.Or(config.Timeout, 5*time.Minute)
	given := config.Options // the rest of it is no business of a plugin's
	config.Options = manager.Options{Spec: volume.Spec{
		FS: strings.ToLower(given.FS), MountOptions: given.MountOptions, MkfsOptions: given.MkfsOptions, Parameters: given.Parameters, Secrets: given.Secrets,
	}}
	access, err := volume.ParseAccessMode(string(cmp.Or(given.Access, volume.SingleNodeWriter)))
	if err != nil {
		return nil, err
	} else if access.ReadOnly() {
		return nil, volume.Errorf(volume.ErrInvalid, "the suite writes to its volumes, which the access mode %s forbids: give one that has a writer", access)
	}
	config.Options.Access = access
	if config.Node == "" {
		if config.Node, err = os.Hostname(); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp(config.Dir, "volumetest-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make a scratch directory: %w", err)
	}
	return &suite{Config: config, dir: dir, prefix: "volumetest-" + strings.ToLower(rand.Text()[:10]) + "-", grace: 30 * time.Second}, nil
}

// fitConfig refuses what the manager would, and spells the parameters as the plugin does.
func (s *suite) fitConfig() error {
	info, parameters := s.first.info, map[string]string{}
	for name, value := range s.Options.Parameters {
		if i := slices.IndexFunc(info.Parameters, func(known string) bool { return strings.EqualFold(known, name) }); i >= 0 {
			name = info.Parameters[i]
		} else if !info.AnyParameter {
			return volume.Errorf(volume.ErrInvalid, "the plugin has no parameter %q: it takes %s", name, cmp.Or(strings.Join(info.Parameters, ", "), "none"))
		}
		parameters[name] = value
	}
	switch s.Options.Parameters = parameters; {
	case !s.first.offers(s.Options.Access):
		return volume.Errorf(volume.ErrInvalid, "the plugin does not offer the access mode %s: give one of %v", s.Options.Access, info.AccessModes)
	case !s.can(volume.CanProvision) && s.Handle == "":
		return volume.Errorf(volume.ErrInvalid, "the plugin cannot create volumes: give the handle of an empty one to overwrite")
	}
	// Any other failure is the plugin's, and the cases report it.
	var refusal error
	s.run(testCase{run: func(s *suite) { refusal = s.prepare(s.draft("trial")) }})
	if isAny(refusal, volume.ErrInvalid, volume.ErrUnsupported) {
		return volume.Errorf(volume.ErrInvalid, "the plugin refuses the volumes' settings: %s", s.hidden.redact(refusal.Error()))
	} else if s.can(volume.CanProvision) {
		return nil
	}
	if proof := s.run(testCase{run: requireEmpty}); proof.Status == Failed {
		return volume.Errorf(volume.ErrInvalid, "volume %q is not shown to be empty (%s): give the handle of one that is", s.Handle, proof.Failures[0].Seen)
	}
	return nil
}

func (s *suite) runAll(offer func(string, func() Result)) (report Report, err error) {
	if start := s.run(testCase{run: (*suite).start}); start.Status == Failed {
		err = fmt.Errorf("the plugin does not start: %s", start.Failures[0].Seen)
	} else if err = s.fitConfig(); err == nil {
		for _, c := range cases {
			offer(c.name, func() Result {
				report.Results = append(report.Results, s.run(c))
				return report.Results[len(report.Results)-1]
			})
		}
	}
	if end := s.run(testCase{name: "clean-up", run: (*suite).stop}); end.Status == Failed {
		report.Results = append(report.Results, end)
	}
	s.removeDir()
	report.Left = s.left
	return report, err
}
