// Package rig starts the real backends of hack/rigs for a test suite, inside a
// private network namespace.
package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Address is where servers listen so that both a test and its guest reach
// them. It exists only inside the namespace that [Run] makes.
const Address = "192.0.2.1"

// Run runs suite in private mount and network namespaces, and returns its exit
// status. Call it from TestMain. The downloads run first, while there is still
// a network. In a guest, suite keeps the guest's network. Without root, suite
// runs in place and [testenv.Isolated] is false.
func Run(suite func() int, downloads ...func() error) int {
	if InGuest() {
		return testenv.Run(suite, 0)
	}
	steps := downloads
	if testenv.Isolated() {
		steps = []func() error{raiseLoopback}
	} else if os.Geteuid() != 0 {
		steps = nil
	}
	for _, step := range steps {
		if err := step(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return testenv.Run(suite, syscall.CLONE_NEWNET)
}

func raiseLoopback() error {
	if err := requirePrivateNetwork(); err != nil {
		return err
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader("link set lo up\naddress replace " + Address + "/32 dev lo\n")
	_, err := output(ip)
	return err
}

func requirePrivateNetwork() error {
	links, err := output(exec.Command("ip", "-oneline", "link", "show", "up"))
	if err != nil {
		return err
	}
	if !testenv.Isolated() || strings.Count(links, "\n") > strings.Count(links, ": lo:") {
		return errors.New("rigs need root and a private network namespace: call rig.Run from TestMain")
	}
	return nil
}

// Checkout returns the path of a file in the source tree.
func Checkout(elements ...string) string {
	dir, _ := os.Getwd() // go test runs in the package's directory
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "rigs")); err == nil {
			break
		}
	}
	return filepath.Join(dir, filepath.Join(elements...))
}

// output runs cmd and returns its standard output. An error has the rest.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, stderr.Bytes())
	}
	return string(stdout), err
}

// startTied starts cmd so that it dies with this process. The channel is
// closed when cmd has ended.
func startTied(cmd *exec.Cmd) (<-chan struct{}, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, ended := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread that forked.
		defer runtime.UnlockOSThread()
		defer close(ended)
		started <- cmd.Start()
		_ = cmd.Wait() // it is meant to be killed
	}()
	return ended, <-started
}
