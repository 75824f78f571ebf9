package ladder

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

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
