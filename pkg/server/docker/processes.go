package docker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// clockTick is the unit of a process's start time, which Linux keeps fixed.
const clockTick = 10 * time.Millisecond

// liveProcesses reads /proc. It touches no mount, so a dead one cannot hang it.
type liveProcesses struct{}

func (liveProcesses) dockerAge() (age time.Duration, running bool) {
	all, _ := procfs.AllProcs()
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every kernel has this clock
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.Comm == "dockerd" && stat.State != "Z" {
			age, running = max(age, time.Duration(uptime.Nano())-time.Duration(stat.Starttime)*clockTick), true
		}
	}
	return age, running
}

func (liveProcesses) unused(paths, own []string) []string {
	// A path that is not mounted here gives nothing to recognise its users by.
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !slices.Contains(paths, m.Mountpoint), false })
	if err == nil {
		mounts, err = withoutBound(mounts, own)
	}
	if err == nil && len(mounts) > 0 {
		mounts, err = withoutOpen(mounts)
	}
	if err != nil {
		return nil
	}
	var unused []string
	for _, m := range mounts {
		unused = append(unused, m.Mountpoint)
	}
	return unused
}

// withoutBound drops the mounts whose files are also mounted somewhere else, as
// in a container. It asks each thread, for `docker cp` works in a thread that has
// a mount namespace of its own.
func withoutBound(mounts []*mountinfo.Info, own []string) ([]*mountinfo.Info, error) {
	threads, err := filepath.Glob("/proc/[0-9]*/task/[0-9]*")
	seen := map[[2]string]bool{}
	for _, thread := range threads {
		// A thread is shown its namespace's mounts as far as they lie under its root.
		namespace, _ := os.Readlink(thread + "/ns/mnt")
		root, _ := os.Readlink(thread + "/root")
		view := [2]string{namespace, root}
		if seen[view] {
			continue
		}
		table, err := mountTable(thread)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) {
			continue // it has ended
		} else if err != nil {
			return nil, err
		}
		seen[view] = namespace != ""
		for _, other := range table {
			mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool {
				// Namespaces inherit Berth's own mounts, some under a prefix such as /host.
				return other.Major == m.Major && other.Minor == m.Minor && within(other.Root, m.Root) &&
					!slices.ContainsFunc(own, func(path string) bool { return strings.HasSuffix(other.Mountpoint, path) })
			})
		}
	}
	return mounts, err
}

func mountTable(thread string) ([]*mountinfo.Info, error) {
	file, err := os.Open(thread + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mountinfo.GetMountsFromReader(file, nil)
}

// withoutOpen drops the mounts in which a process works or has a file open.
func withoutOpen(mounts []*mountinfo.Info) ([]*mountinfo.Info, error) {
	all, err := procfs.AllProcs()
	for _, p := range all {
		files, _ := p.FileDescriptorTargets()
		dir, _ := p.Cwd()
		for _, file := range append(files, dir) {
			mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return within(file, m.Mountpoint) })
		}
	}
	return mounts, err
}

func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
