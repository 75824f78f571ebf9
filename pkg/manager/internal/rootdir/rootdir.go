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

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/internal/filelock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Dir is a root that this process has locked.
type Dir struct {
	// Path is absolute and has no symbolic links.
	Path   string
	unlock func() error
	marks  marksFile
}

// Lock makes the root if need be, and takes it for this process. If another
// process has it, Lock waits only if wait is set. The lock ends when the process
// is killed or exits, even if one of its calls is stuck in the kernel.
func Lock(ctx context.Context, path string, wait bool) (*Dir, error) {
	if path == "" {
		return nil, volume.Errorf(volume.ErrInvalid, "a root directory is required")
	}
	dir, lock, err := open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, volume.Errorf(volume.ErrInvalid, "cannot use the root %s: permission denied: run as root or through sudo", path)
	} else if err != nil {
		return nil, volume.Errorf(volume.ErrInvalid, "cannot use the root %s: %w", path, err)
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Millisecond, Multiplier: 2, MaxInterval: 20 * time.Millisecond}
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); wait && errors.Is(err, unix.EWOULDBLOCK) {
			return struct{}{}, err
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	if err == nil {
		dir.unlock = filelock.Keep(lock)
		dir.marks.open(dir.join(marksName))
		return dir, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, volume.Errorf(volume.ErrInUse, "another process, such as the agent, has the root %s: wait for it or stop it", path)
	}
	return nil, fmt.Errorf("lock the root %s: %w", path, err)
}

func open(path string) (dir *Dir, lock *os.File, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, nil, err
	}
	if err := makeDurably(path, 0o755); err != nil {
		return nil, nil, err
	}
	dir = &Dir{}
	if dir.Path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, nil, err
	}
	lock, err = os.OpenFile(dir.join("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	return dir, lock, err
}

// Unlock gives the root up.
func (d *Dir) Unlock() error {
	_ = d.marks.file.Close()
	return d.unlock()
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
