package filelock

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func take(path string) (release func() error, err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return Keep(file), nil
}

func TestKeepHoldsTheLockAndNoOtherDescriptor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	reader, writer, err := os.Pipe()
	check(t, err)
	defer reader.Close()
	release, err := take(path)
	check(t, err)
	if _, err := take(path); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Fatalf("a second taker got %v", err)
	}
	check(t, errors.Join(writer.Close(), reader.SetDeadline(time.Now().Add(time.Minute))))
	_, err = io.ReadAll(reader)
	check(t, errors.Join(err, release(), release()))
	release, err = take(path)
	check(t, err)
	check(t, release())
}

func TestReleaseEndsNoThreadThatAChildDependsOn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	for range 20 {
		child := exec.Command("cat")
		child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		input, err := child.StdinPipe()
		check(t, errors.Join(err, child.Start()))
		for range 5 {
			release, err := take(path)
			check(t, err)
			check(t, release())
		}
		check(t, errors.Join(input.Close(), child.Wait()))
	}
}
