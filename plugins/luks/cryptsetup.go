package luks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// Where cryptsetup finds the very device that was verified, and the keys.
const (
	deviceFile   = "/proc/self/fd/3"
	keyFile      = "/proc/self/fd/4"
	otherKeyFile = "/proc/self/fd/5"
)

// errWrongKey is cryptsetup's answer to a key that opens no slot.
var errWrongKey = volume.Errorf(volume.ErrInvalid, "the key opens no slot")

// findCryptsetup also looks in the sbin directories, which cron and su leave off the PATH.
func findCryptsetup() (string, error) {
	for _, candidate := range []string{"cryptsetup", "/usr/sbin/cryptsetup", "/sbin/cryptsetup"} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", volume.Errorf(volume.ErrUnsupported, "cryptsetup, which encrypted volumes need, is not installed: install the package cryptsetup-bin or cryptsetup")
}

// device is the open device below the cipher.
type device struct {
	volume.Device
	file *os.File
}

// openDevice takes a lock that cryptsetup inherits, so none that a killed process
// left is still writing.
func openDevice(ctx context.Context, id volume.Device, flags int) (*device, error) {
	file, err := os.OpenFile(id.Path, flags|unix.O_DIRECT, 0)
	if err != nil {
		return nil, volume.Errorf(volume.ErrUnavailable, "cannot open the volume's device: %w", err)
	}
	d := &device{id, file}
	now, err := disk.Describe(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	if err == nil && (now.Number != id.Number || now.Sequence != id.Sequence) {
		err = volume.Errorf(volume.ErrNotFound, "%s is no longer this volume's device: %v", id.Path, volume.DoRecover.Here())
	}
	if err == nil {
		err = retry.On(ctx, time.Minute, unix.EWOULDBLOCK, func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = volume.Errorf(volume.ErrUnavailable, "another program is at work on %s and has it locked: try again when it ends", id.Path)
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *device) close() {
	_ = unix.Flock(int(d.file.Fd()), unix.LOCK_UN) // a fork would keep it past the close
	d.file.Close()
}

// cryptsetup runs the program, and returns what it printed. It uses os/exec, since
// k8s.io/utils/exec can neither pass a descriptor nor have a child die with its parent.
func (d *device) cryptsetup(ctx context.Context, keys []key, args ...string) (string, error) {
	path, err := findCryptsetup()
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, path, append([]string{"--batch-mode"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	// A container would wait for the host's udev for ever. Nor is udev to act on what the volume holds.
	cmd.Env = append(os.Environ(), "LC_ALL=C", "DM_DISABLE_UDEV=1")
	cmd.ExtraFiles = []*os.File{d.file}
	for _, k := range keys {
		file, err := k.file()
		if err != nil {
			return "", err
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}

	runtime.LockOSThread() // Pdeathsig fires when the forking thread ends.
	output, err := cmd.CombinedOutput()
	runtime.UnlockOSThread()

	text := strings.Join(strings.Fields(strings.ReplaceAll(string(output), deviceFile, d.Path)), " ")
	const noPermission, noMemory, busy = 2, 3, 5 // its exit statuses
	switch status := cmd.ProcessState.ExitCode(); {
	case err == nil:
		return text, nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("cryptsetup %s was stopped: %w", args[0], ctx.Err())
	case status == noPermission && (text == "" || strings.Contains(text, "No key available")): // luksAddKey is silent for LUKS1
		return "", errWrongKey
	case status == busy:
		return "", volume.Errorf(volume.ErrInUse, "cryptsetup %s found the device in use (%.300s): stop what uses it", args[0], text)
	case status == noMemory, status < 0:
		return "", volume.Errorf(volume.ErrUnavailable, "cryptsetup %s ended with %v, as it does when memory is short: %.300s", args[0], err, text)
	case strings.Contains(text, "not a valid LUKS device"), strings.Contains(text, "No usable keyslot"):
		return "", errDamaged(text)
	}
	return "", fmt.Errorf("cryptsetup %s failed: %.300s", args[0], text)
}
