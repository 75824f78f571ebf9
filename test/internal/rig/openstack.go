package rig

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Where an [OpenStack] listens.
const (
	KeystoneAddress = Address + ":15000"
	CinderAddress   = Address + ":15001"
	NovaAddress     = Address + ":15002"
)

// OpenStackConfig is the argument of [StartOpenStack].
type OpenStackConfig struct {
	// Compute adds Nova, with the flavor "tiny".
	Compute bool
}

// OpenStack is a running cloud with the region RegionOne and these volume types:
// "ceph" (the default), "ssd" (the same), "shared" (multiattach), "luks"
// (encrypted), "iscsi" (a hollow backend) and "nowhere" (no backend at all).
type OpenStack struct {
	// Dir holds each service's log.
	Dir string

	script *exec.Cmd
	input  io.Closer
}

// StartOpenStack starts a cloud whose volumes are in ceph. It ends with Stop or
// with this process.
func StartOpenStack(ceph *Ceph, config OpenStackConfig) (*OpenStack, error) {
	if err := requirePrivateNetwork(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "openstack-")
	if err != nil {
		return nil, err
	}
	o := &OpenStack{Dir: dir, script: exec.Command(Checkout("hack", "rigs", "openstack.sh"), dir, ceph.Conf())}
	o.script.Env = append(os.Environ(), "ADDRESS="+Address, "PORT=15000", "COMPUTE=")
	if config.Compute {
		o.script.Env = append(o.script.Env, "COMPUTE=1")
	}
	var log strings.Builder
	o.script.Stderr = &log
	if o.input, err = startUntilReady(o.script); err != nil {
		o.Stop()
		return nil, fmt.Errorf("starting OpenStack: %w\n%s", err, &log)
	}
	return o, nil
}

// startUntilReady starts a script and returns its input once it prints a line.
func startUntilReady(script *exec.Cmd) (io.Closer, error) {
	input, err := script.StdinPipe()
	if err != nil {
		return nil, err
	}
	ready, err := script.StdoutPipe()
	if err == nil {
		err = script.Start()
	}
	if err == nil {
		_, err = bufio.NewReader(ready).ReadString('\n')
	}
	return input, err
}

// CloudsFile is the path of a clouds.yaml with the cloud "admin".
func (o *OpenStack) CloudsFile() string { return filepath.Join(o.Dir, "clouds.yaml") }

// Stop ends the services and removes their files.
func (o *OpenStack) Stop() {
	if o.input != nil {
		_ = o.input.Close()
		_ = o.script.Wait()
	}
	_ = os.RemoveAll(o.Dir)
}
