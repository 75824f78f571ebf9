package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// CephConfig is the argument of [StartCeph].
type CephConfig struct {
	// Port is the monitor's, 3300 by default. A second cluster needs another.
	Port int
	// Manager adds ceph-mgr, for usage figures and quotas.
	Manager bool
	// DualStack makes the monitor listen on ::1 too.
	DualStack bool
}

// Ceph is a running cluster with the pool "rbd". It can be passed to a guest
// or a child process as JSON.
type Ceph struct {
	// Dir holds ceph.conf, keyring, admin.key and user.key.
	Dir      string
	Monitors []string
	// AdminKey is client.admin's. UserKey is that of client.user, who may use
	// the pool "rbd" only.
	AdminKey, UserKey string

	script *exec.Cmd
	input  io.Closer
}

// StartCeph starts a cluster on [Address]. It ends with Stop or with this process.
func StartCeph(config CephConfig) (*Ceph, error) {
	if err := requirePrivateNetwork(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "ceph-")
	if err != nil {
		return nil, err
	}
	port := strconv.Itoa(cmp.Or(config.Port, 3300))
	c := &Ceph{Dir: dir, Monitors: []string{Address + ":" + port}}
	c.script = exec.Command(Checkout("hack", "rigs", "ceph.sh"), dir)
	c.script.Env = append(os.Environ(), "ADDRESS="+Address, "PORT="+port, "MANAGER=", "ADDRESS6=")
	if config.Manager {
		c.script.Env = append(c.script.Env, "MANAGER=1")
	}
	if config.DualStack {
		c.script.Env = append(c.script.Env, "ADDRESS6=::1")
	}
	var log strings.Builder
	c.script.Stderr = &log
	if err := c.start(); err != nil {
		c.Stop()
		return nil, fmt.Errorf("starting Ceph: %w\n%s", err, &log)
	}
	return c, nil
}

func (c *Ceph) start() (err error) {
	if c.input, err = startUntilReady(c.script); err != nil {
		return err
	}
	admin, adminErr := os.ReadFile(filepath.Join(c.Dir, "admin.key"))
	user, userErr := os.ReadFile(filepath.Join(c.Dir, "user.key"))
	c.AdminKey, c.UserKey = string(admin), string(user)
	return errors.Join(adminErr, userErr)
}

// Stop ends the cluster and removes its files.
func (c *Ceph) Stop() {
	if c.input != nil {
		_ = c.input.Close()
		_ = c.script.Wait()
	}
	_ = os.RemoveAll(c.Dir)
}

// Conf is the path of the cluster's ceph.conf.
func (c *Ceph) Conf() string { return filepath.Join(c.Dir, "ceph.conf") }

// Run runs ceph, rbd or rados as client.admin and returns its standard output.
func (c *Ceph) Run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	return output(exec.CommandContext(ctx, program, append([]string{"--conf", c.Conf()}, args...)...))
}

// FreezeOSD stops the OSD in its tracks, so that requests get no answer.
func (c *Ceph) FreezeOSD() error { return c.signalOSD(syscall.SIGSTOP) }

// ThawOSD undoes FreezeOSD.
func (c *Ceph) ThawOSD() error { return c.signalOSD(syscall.SIGCONT) }

func (c *Ceph) signalOSD(signal syscall.Signal) error {
	if c.script == nil {
		return errors.New("only the process that started Ceph can signal its OSD")
	}
	text, err := os.ReadFile(filepath.Join(c.Dir, "run", "osd.pid"))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	return syscall.Kill(pid, signal)
}
