package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// toolDevice is where a tool finds the very descriptor that was verified.
const toolDevice = "/proc/self/fd/3"

// findTool also looks in the sbin directories, which cron and su leave off the PATH.
func findTool(name, pkg string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", volume.Errorf(volume.ErrUnsupported, "%s is not installed: install the package %s", name, pkg)
}

// tool is one run of a program on a device.
type tool struct {
	name, pkg string
	args      []string
	// finish lets the program outlive a cancelled call and a killed process,
	// because stopping it would do harm. The device's lock goes with it.
	finish bool
	// input is its standard input, which e2fsck takes for its configuration file.
	input string
}

// outcome is how a tool ended, if it ran to its end.
type outcome struct {
	status int
	output string
}

var busyOutput = regexp.MustCompile(`is in use|apparently in use|resource busy`)

// run returns an error only if the tool did not get to give its verdict.
func (t tool) run(ctx context.Context, dev *device) (outcome, error) {
	path, err := findTool(t.name, t.pkg)
	if err != nil {
		return outcome{}, err
	}
	var result outcome
	err = retry.On(ctx, retry.Brief, volume.ErrInUse, func() (err error) {
		result, err = t.runOnce(ctx, path, dev)
		if err == nil && result.status != 0 && busyOutput.MatchString(result.output) {
			return volume.Errorf(volume.ErrInUse, "%s found %s in use: stop what uses it", t.name, dev.Path)
		}
		return err
	})
	return result, err
}

// runOnce uses os/exec, since k8s.io/utils/exec can neither pass a descriptor
// nor have a child die with its parent.
func (t tool) runOnce(ctx context.Context, path string, dev *device) (outcome, error) {
	// Unlike a pipe, a file does not kill its writer when the reader dies.
	log, err := memoryFile(t.name, "")
	if err != nil {
		return outcome{}, err
	}
	defer log.Close()

	attributes := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if t.finish {
		ctx, attributes.Pdeathsig = context.WithoutCancel(ctx), 0
	}
	cmd := exec.CommandContext(ctx, path, t.args...)
	cmd.SysProcAttr = attributes
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Dir = "/proc/self/fdinfo" // no relative name in an option leads anywhere
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{dev.file}
	if t.input != "" {
		// A file, so that all of it is there even if this process dies.
		input, err := memoryFile(t.name, t.input)
		if err != nil {
			return outcome{}, err
		}
		defer input.Close()
		cmd.Stdin, cmd.Env = input, append(cmd.Env, "E2FSCK_CONFIG=/proc/self/fd/0")
	}

	runtime.LockOSThread() // Pdeathsig fires when the forking thread ends.
	err = cmd.Run()
	runtime.UnlockOSThread()

	switch {
	case err != nil && ctx.Err() != nil:
		return outcome{}, fmt.Errorf("%s was stopped: %w", t.name, ctx.Err())
	case cmd.ProcessState == nil, !cmd.ProcessState.Exited():
		return outcome{}, failed(err, "run %s", t.name)
	}
	const maxOutput = 64 << 10
	end, _ := log.Seek(0, io.SeekEnd)
	output, err := io.ReadAll(io.NewSectionReader(log, max(end-maxOutput, 0), maxOutput))
	text := strings.TrimSpace(strings.ReplaceAll(string(output), toolDevice, dev.Path))
	return outcome{cmd.ProcessState.ExitCode(), text}, failed(err, "read the output of %s", t.name)
}

func memoryFile(name, text string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, failed(err, "run %s", name)
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err := file.WriteAt([]byte(text), 0); err != nil {
		file.Close()
		return nil, failed(err, "run %s", name)
	}
	return file, nil
}

// summary is the start of the output on one line, less any usage text.
func (o outcome) summary() string {
	text, _, _ := strings.Cut(strings.ReplaceAll(o.output, "usage:", "Usage:"), "Usage:")
	if text = strings.Join(strings.Fields(text), " "); text == "" {
		return fmt.Sprintf("exit status %d", o.status)
	}
	return fmt.Sprintf("%.240s", text)
}

// failure is the error for a bad outcome: ErrUnavailable if the storage was at fault.
func (o outcome) failure(name string) error {
	if strings.Contains(o.output, "No space left on device") {
		return volume.Errorf(volume.ErrNoSpace, "%s failed because the volume's backend is full: free some space there and try again", name)
	}
	if strings.Contains(o.output, "Input/output error") {
		return volume.Errorf(volume.ErrUnavailable, "%s failed (%s): check whether the volume's backend is full or down", name, o.summary())
	}
	return errors.New(name + " failed: " + o.summary())
}
