package filelock

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Holder names the process that has an flock on the file, as "process 12 (name)". It
// is empty if the kernel shows none, as for a process in another PID namespace.
func Holder(path string) string {
	var file unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Stat(path, &file) != nil {
		return ""
	}
	id := fmt.Sprintf("%02x:%02x:%d", unix.Major(file.Dev), unix.Minor(file.Dev), file.Ino)
	for line := range strings.Lines(string(locks)) {
		// A line reads "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF".
		if fields := strings.Fields(line); len(fields) > 5 && fields[1] == "FLOCK" && fields[5] == id {
			if name, err := os.ReadFile("/proc/" + fields[4] + "/comm"); err == nil {
				return fmt.Sprintf("process %s (%s)", fields[4], strings.TrimSpace(string(name)))
			}
		}
	}
	return ""
}
