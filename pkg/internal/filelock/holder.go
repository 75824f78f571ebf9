package filelock

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Holder names the process that has an flock on the file, as "process 12 (name)". It
// is empty if the kernel shows none, as for a process in another PID namespace.
func Holder(path string) (holder string) {
	var file unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Stat(path, &file) != nil {
		return ""
	}
	device, inode := fmt.Sprintf("%02x:%02x", unix.Major(file.Dev), unix.Minor(file.Dev)), fmt.Sprint(":", file.Ino)
	for line := range strings.Lines(string(locks)) {
		// A line reads "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF".
		fields := strings.Fields(line)
		if len(fields) < 6 || fields[1] != "FLOCK" || !strings.HasSuffix(fields[5], inode) {
			continue
		}
		// On btrfs and overlayfs, stat gives another device, so the inode alone must do.
		if name, err := os.ReadFile("/proc/" + fields[4] + "/comm"); err == nil && (holder == "" || fields[5] == device+inode) {
			holder = fmt.Sprintf("process %s (%s)", fields[4], strings.TrimSpace(string(name)))
		}
	}
	return holder
}
