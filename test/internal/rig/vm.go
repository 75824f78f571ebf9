package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// InGuest reports whether this process runs inside a [VM].
func InGuest() bool { return os.Getenv("BERTH_TEST_GUEST") != "" }

// FetchVM downloads the guest's kernel, unless it is cached. Pass it to [Run].
func FetchVM() error {
	_, err := output(vmScript("fetch"))
	return err
}

func vmScript(command string, args ...string) *exec.Cmd {
	args = append([]string{command, Checkout(".cache", "vm")}, args...)
	return exec.Command(Checkout("hack", "rigs", "vm.sh"), args...)
}

// VMConfig is the argument of [StartVM].
type VMConfig struct {
	// Disks are present from the start.
	Disks []Disk
	// Args are further arguments for QEMU.
	Args []string
}

// Disk is a virtio disk.
type Disk struct {
	// File is a raw image, or anything else that QEMU takes as a drive's file.
	File string
	// Serial appears in the guest as /sys/block/vd*/serial.
	Serial string
}

// VM is a running guest. It sees this machine's files but cannot change them,
// and caches what it has read, so build programs before it starts. Its network
// ends at the test's namespace, where it reaches [Address].
type VM struct {
	// Shared is a directory that both sides can write, under the same path.
	Shared string
	// QMPSocket takes one client at a time.
	QMPSocket string

	dir   string
	qemu  *exec.Cmd
	ended <-chan struct{}
}

// StartVM boots a guest and returns once it takes commands. The guest ends
// with PowerOff or with this process.
func StartVM(ctx context.Context, config VMConfig) (*VM, error) {
	dir, err := os.MkdirTemp("", "vm-")
	if err != nil {
		return nil, err
	}
	args := []string{dir}
	escape := strings.NewReplacer(",", ",,").Replace
	for i, disk := range config.Disks {
		args = append(args,
			"-drive", fmt.Sprintf("if=none,id=disk%d,format=raw,file=%s", i, escape(disk.File)),
			"-device", fmt.Sprintf("virtio-blk-pci,drive=disk%d,serial=%s", i, escape(disk.Serial)))
	}
	vm := &VM{
		Shared:    filepath.Join(dir, "shared"),
		QMPSocket: filepath.Join(dir, "qmp.sock"),
		dir:       dir,
		qemu:      vmScript("boot", append(args, config.Args...)...),
	}
	var log strings.Builder
	vm.qemu.Stderr = &log
	if vm.ended, err = startTied(vm.qemu); err == nil {
		_, err = vm.await(ctx, filepath.Join(vm.Shared, "up"))
	}
	if err != nil {
		console := vm.Console()
		vm.PowerOff()
		return nil, fmt.Errorf("booting the guest: %w\n%s%s", err, &log, console)
	}
	return vm, nil
}

// PowerOff cuts the power, so the guest flushes nothing, and removes Shared.
// To boot again, call [StartVM] with the same disks.
func (vm *VM) PowerOff() {
	if vm.qemu.Process != nil {
		_ = vm.qemu.Process.Kill()
	}
	<-vm.ended
	_ = os.RemoveAll(vm.dir)
}

// Console returns what the guest's kernel has printed.
func (vm *VM) Console() string {
	text, _ := os.ReadFile(filepath.Join(vm.dir, "console.log"))
	return string(text)
}

// Run runs a program in the guest and returns all that it printed, also if it
// fails. If ctx ends first, the program is left running.
func (vm *VM) Run(ctx context.Context, program string, args ...string) (string, error) {
	script := "exec"
	for _, word := range append([]string{program}, args...) {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	job := filepath.Join(vm.Shared, rand.Text())
	if err := os.WriteFile(job+".new", []byte(script), 0o600); err != nil {
		return "", err
	}
	if err := os.Rename(job+".new", job+".job"); err != nil {
		return "", err
	}
	vm.ring()
	status, err := vm.await(ctx, job+".status")
	if err == nil && status != "0" {
		err = fmt.Errorf("%s in the guest: exit status %s", program, status)
	}
	printed, _ := os.ReadFile(job + ".out")
	return string(printed), err
}

// ring spares a new job the wait for the guest's next look.
func (vm *VM) ring() {
	if bell, err := os.OpenFile(filepath.Join(vm.dir, "bell.in"), os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
		_, _ = bell.WriteString("\n")
		_ = bell.Close()
	}
}

// RunTests runs the tests of this very binary that match pattern in the guest,
// with env (NAME=VALUE) added. A test that skips there fails, and so does a
// pattern that matches none.
func (vm *VM) RunTests(ctx context.Context, pattern string, env ...string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	args := append(append([]string{"CI=true"}, env...), self, "-test.v", "-test.run", pattern)
	printed, err := vm.Run(ctx, "env", args...)
	if err == nil && !strings.Contains(printed, "--- PASS") {
		err = fmt.Errorf("no test matches %s", pattern)
	}
	return printed, err
}

// await returns the contents of a file once the guest has made it.
func (vm *VM) await(ctx context.Context, path string) (string, error) {
	for {
		if text, err := os.ReadFile(path); err == nil {
			return strings.TrimSpace(string(text)), nil
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-vm.ended:
			return "", errors.New("the guest has stopped")
		case <-time.After(50 * time.Millisecond):
		}
	}
}
