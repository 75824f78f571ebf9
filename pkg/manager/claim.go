package manager

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	maxPathLength  = 4095
	maxLabelsBytes = 64 << 10
)

// newClaim checks what can be checked of a request without its volume.
func (m *Manager) newClaim(request SetUpRequest) (*record.Claim, error) {
	claim := &record.Claim{
		Volume: request.Volume, Workload: request.Workload, Name: cmp.Or(request.Name, request.Volume),
		Spec: request.MountSpec, Labels: maps.Clone(request.Labels), Until: string(request.Until), Created: time.Now(),
	}
	claim.Spec.Owner, claim.Spec.Mode, claim.Spec.FSGroup = copyOf(request.Owner), copyOf(request.Mode), copyOf(request.FSGroup)
	err := cmp.Or(volume.CheckName("workload", claim.Workload), volume.CheckName("claim", claim.Name),
		checkMode(request.Mode), checkText("an SELinux label", request.SELinuxLabel), checkLabels(request.Labels))
	if err != nil {
		return nil, err
	}
	if claim.Spec.SubPath, err = cleanSubPath(request.SubPath); err != nil {
		return nil, err
	}
	switch request.Until {
	case UntilReleased, UntilReboot:
	case UntilExit:
		claim.PID = request.PID
		var alive bool
		if claim.Started, alive = processStart(request.PID); !alive {
			return nil, volume.Errorf(volume.ErrInvalid, "there is no process %d to tie the claim to", request.PID)
		}
	default:
		return nil, volume.Errorf(volume.ErrInvalid, "unknown claim lifetime %q: use %q, %q or none", request.Until, UntilReboot, UntilExit)
	}
	if request.Target == "" {
		return claim, nil
	}
	if !filepath.IsAbs(request.Target) || len(request.Target) > maxPathLength || checkText("", request.Target) != nil {
		return nil, volume.Errorf(volume.ErrInvalid, "the target %.200q is not a usable absolute path", request.Target)
	}
	claim.Target = true
	if claim.Path, claim.Made, err = mountpoint.Resolve(request.Target); err != nil {
		return nil, err
	}
	if mountpoint.Within(claim.Path, m.root.Path) {
		return nil, volume.Errorf(volume.ErrInvalid, "the target %q is inside Berth's root: choose another, or none", request.Target)
	}
	return claim, nil
}

func copyOf[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}

func checkLabels(labels map[string]string) error {
	size := 0
	for key, value := range labels {
		if err := cmp.Or(checkText("a label", key), checkText("a label", value)); err != nil {
			return err
		}
		size += len(key) + len(value)
	}
	if size > maxLabelsBytes {
		return volume.Errorf(volume.ErrInvalid, "the labels take %d bytes: use at most %d", size, maxLabelsBytes)
	}
	return nil
}

// complete fills in what a claim takes from its volume.
func (t *task) complete(claim *record.Claim) error {
	v, spec := &t.node.Volume, &claim.Spec
	spec.ReadOnly = spec.ReadOnly || v.Access.ReadOnly()
	spec.SubPath = cmp.Or(spec.SubPath, v.Defaults.SubPath)
	if spec.SubPath == "." { // asks for the root, whatever the default
		spec.SubPath = ""
	}
	spec.Owner, spec.Mode = cmp.Or(spec.Owner, v.Defaults.Owner), cmp.Or(spec.Mode, v.Defaults.Mode)
	if v.Block && spec.SubPath != "" {
		return volume.Errorf(volume.ErrInvalid, "a raw block volume has no sub-paths")
	}
	if !claim.Target {
		claim.Path = t.m.root.WorkloadPath(claim.Workload, v.Plugin, claim.Name)
		claim.Made = t.m.root.WorkloadDir(claim.Workload)
	}
	return nil
}

// sameClaim reports whether a request asks for the claim that exists.
func sameClaim(have, want *record.Claim) bool {
	if have.Guessed {
		return have.Path == want.Path && have.Spec.ReadOnly == want.Spec.ReadOnly && have.Spec.SubPath == want.Spec.SubPath
	}
	return have.Path == want.Path && reflect.DeepEqual(have.Spec, want.Spec) && maps.Equal(have.Labels, want.Labels) &&
		have.Until == want.Until && have.PID == want.PID && have.Started == want.Started
}

// checkNeighbours refuses a new claim that the volume's other claims rule out.
func (t *task) checkNeighbours(claim *record.Claim) error {
	n, want := &t.node, claim.Spec
	if !t.claimed() {
		return nil
	}
	if want.SELinuxLabel != n.Label {
		return volume.Errorf(volume.ErrConflict, "it is mounted with the SELinux label %q, and all of its claims must share one", n.Label)
	}
	if n.ReadOnly && !want.ReadOnly {
		return volume.Errorf(volume.ErrConflict, "this node has it read-only: release its readers here before a writer claims it")
	}
	oneWriter := !want.ReadOnly && n.Volume.Access == volume.SingleNodeSingleWriter
	if !oneWriter && want.FSGroup == nil {
		return nil
	}
	for _, claims := range []map[string]*record.Claim{t.live, t.released} {
		for _, other := range claims {
			if oneWriter && !other.Spec.ReadOnly && other.Workload != claim.Workload {
				return volume.Errorf(volume.ErrConflict, "workload %s writes to it, and its access mode is %s: unmount it there first, or mount it read-only",
					other.Workload, n.Volume.Access)
			}
			if want.FSGroup != nil && other.Spec.FSGroup != nil && *want.FSGroup != *other.Spec.FSGroup {
				return volume.Errorf(volume.ErrConflict, "workload %s uses it with fsGroup %d, and all of its claims must share one", other.Workload, *other.Spec.FSGroup)
			}
		}
	}
	// Unlike a busy directory, a device node can be released while it is held elsewhere.
	if oneWriter && n.Volume.Block && n.Writer != "" && n.Writer != claim.Workload {
		return volume.Errorf(volume.ErrConflict, "workload %s may still have its device open, which shows only once the volume is released: unmount its readers first", n.Writer)
	}
	return nil
}

// checkPath refuses a new claim whose path is taken.
func (t *task) checkPath(claim *record.Claim) error {
	taken := func(path, key string) error {
		return volume.Errorf(volume.ErrConflict, "%q belongs to workload %s's claim of volume %s, and claims cannot share or nest paths: choose another target or claim name",
			path, record.Part(key, 2), record.Part(key, 1))
	}
	// A claim that is not mounted, as after a reboot, is known only to the records.
	for path := claim.Path; path != "/"; path = filepath.Dir(path) {
		if key, err := read[string](t.ctx, t.m.state, record.Paths+path); err != nil {
			return err
		} else if key != nil {
			return taken(path, *key)
		}
		if !claim.Target {
			return mountpoint.CheckFree(claim.Path, t.node.Volume.Block) // paths under the root do not nest
		}
	}
	below, _, err := readAll[string](t.ctx, t.m.state, record.Paths+claim.Path+"/")
	if err != nil {
		return err
	} else if len(below) > 0 {
		return taken(claim.Path, *below[0])
	}
	return mountpoint.CheckFree(claim.Path, t.node.Volume.Block)
}

// processStart returns when a process began, in clock ticks since boot, which
// tells it from a later process with the same id.
func processStart(pid int) (ticks uint64, alive bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, false
	}
	// The command's name comes first, in parentheses, and may hold anything.
	const stateField, threadsField, startField = 0, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	// A process whose first thread has ended shows as a zombie, but still runs.
	if len(fields) <= startField || fields[stateField] == "Z" && fields[threadsField] == "1" {
		return 0, false
	}
	ticks, err = strconv.ParseUint(fields[startField], 10, 64)
	return ticks, err == nil
}

// running reports whether the process of an UntilExit claim may still run.
func running(claim *record.Claim) bool {
	ticks, alive := processStart(claim.PID)
	if !alive {
		// A failure to look, such as a lack of descriptors, does not end a claim.
		if _, self := processStart(os.Getpid()); !self {
			return true
		}
	}
	return alive && ticks == claim.Started
}
