package ladder

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

// A call on one claim must not pay for the volume's others, so it looks at only a few
// of their processes. That is enough to tell whether the volume is still in use. A
// recovery, the background loop and a claim that meets a conflict look at all.
const fewProcesses, allProcesses = 8, math.MaxInt

// markExited releases the claims whose process has ended, until it has met the given
// number that still run. It reports whether it released any.
func (v *Volume) markExited(enough int) (found bool) {
	for _, claim := range v.State.UntilExit {
		if !running(claim) {
			v.Log.Info("the claim's process has ended", "volume", v.Name, "workload", claim.Workload)
			v.State.Release(claim)
			found = true
		} else if enough--; enough == 0 {
			break
		}
	}
	return found
}

// ReleaseExited releases a volume's claims whose process has ended. It searches
// for one without the lock, so that no other call waits for that.
func (l *Ladder) ReleaseExited(ctx context.Context, name string) error {
	claims, err := With(ctx, l, name, func(_ context.Context, v *Volume) ([]*record.Claim, error) {
		return slices.Collect(maps.Values(v.State.UntilExit)), nil
	})
	if !slices.ContainsFunc(claims, func(claim *record.Claim) bool { return !running(claim) }) {
		return err
	}
	_, err = With(ctx, l, name, func(ctx context.Context, v *Volume) (none struct{}, _ error) {
		if v.State.Drained || !v.markExited(allProcesses) {
			return none, nil
		}
		return none, v.State.Conclude(ctx, v.Release(ctx))
	})
	return err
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
