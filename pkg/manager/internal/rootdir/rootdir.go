// Package rootdir owns the layout of a manager's root directory and the lock on it.
package rootdir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Dir is a root that this process has locked.
type Dir struct {
	// Path is absolute and has no symbolic links.
	Path  string
	lock  *os.File
	marks marksFile
}

// Lock makes the root if need be, and takes it for this process. If another
// process has it, Lock waits only if wait is set.
func Lock(ctx context.Context, path string, wait bool) (*Dir, error) {
	if path == "" {
		return nil, volume.Errorf(volume.ErrInvalid, "a root directory is required")
	}
	dir, err := open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, volume.Errorf(volume.ErrInvalid, "cannot use the root %s: permission denied: run as root or through sudo", path)
	} else if err != nil {
		return nil, volume.Errorf(volume.ErrInvalid, "cannot use the root %s: %w", path, err)
	}
	for delay := time.Millisecond; ; delay = min(2*delay, 20*time.Millisecond) {
		err = unix.Flock(int(dir.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			dir.marks.open(dir.join(marksName))
			return dir, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			err = fmt.Errorf("lock the root %s: %w", path, err)
			break
		}
		if !wait || ctx.Err() != nil {
			err = volume.Errorf(volume.ErrInUse, "another process, such as the agent, has the root %s: wait for it or stop it", path)
			break
		}
		time.Sleep(delay)
	}
	_ = dir.lock.Close()
	return nil, err
}

func open(path string) (dir *Dir, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err := makeDurably(path, 0o755); err != nil {
		return nil, err
	}
	dir = &Dir{}
	if dir.Path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	dir.lock, err = os.OpenFile(dir.join("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	return dir, err
}

// Unlock gives the root up.
func (d *Dir) Unlock() error {
	_ = d.marks.file.Close()
	// Closing alone would leave the lock with a child that has not run exec yet.
	return errors.Join(unix.Flock(int(d.lock.Fd()), unix.LOCK_UN), d.lock.Close())
}

func (d *Dir) join(parts ...string) string { return filepath.Join(d.Path, filepath.Join(parts...)) }

// StateFile is the path of the state file.
func (d *Dir) StateFile() string { return d.join("state.db") }

// Plugins holds the plugins' private directories.
func (d *Dir) Plugins() string { return d.join("plugins") }

// Workloads holds the workload paths.
func (d *Dir) Workloads() string { return d.join("workloads") }

// GlobalPath is where a volume is mounted once.
func (d *Dir) GlobalPath(plugin, name string) string {
	return d.join("plugins", plugin, "mounts", name)
}

// WorkloadDir is the highest directory that belongs to one workload.
func (d *Dir) WorkloadDir(workload string) string { return d.join("workloads", workload) }

// WorkloadPath is where a claim with no target of its own is mounted.
func (d *Dir) WorkloadPath(workload, plugin, claim string) string {
	return d.join("workloads", workload, "volumes", plugin, claim)
}

// MakePluginDir makes a plugin's private directory and returns its path.
func (d *Dir) MakePluginDir(plugin string) (string, error) {
	return d.join("plugins", plugin), makeDurably(d.GlobalPath(plugin, ""), 0o700)
}

// Used reports whether the root has had a state file. All that it looks for is
// made only after that file is durable.
func (d *Dir) Used() bool {
	for _, path := range []string{d.StateFile(), d.identityFile(), d.Plugins(), d.Workloads()} {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	return false
}
