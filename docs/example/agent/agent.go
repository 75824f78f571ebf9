package main

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"time"
)

// agent keeps the workloads of a directory running. It stores nothing itself.
type agent struct {
	volumes volumes
	dir     string
	// period is the time between two looks at the files, and between two starts of a workload.
	period time.Duration
	log    *slog.Logger
}

// run returns once ctx has ended and the processes have stopped. Their claims stay.
func (a agent) run(ctx context.Context) error {
	if _, err := os.ReadDir(a.dir); err != nil {
		return err
	}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { _ = a.volumes.Run(ctx) }) // recovers, and retries unfinished work
	var tended sync.Map
	for more := true; more; more = a.pause(ctx) {
		names, err := a.volumes.holders(ctx)
		files, readErr := os.ReadDir(a.dir)
		if err = errors.Join(err, readErr); err != nil {
			a.log.Error("cannot list the workloads", "error", err)
		}
		for _, file := range files {
			if name, ok := strings.CutSuffix(file.Name(), ".yaml"); ok && !strings.HasPrefix(name, ".") {
				names = append(names, name)
			}
		}
		for _, name := range names {
			if _, busy := tended.LoadOrStore(name, true); !busy {
				group.Go(func() { a.tend(ctx, name); tended.Delete(name) })
			}
		}
	}
	return nil
}

func (a agent) pause(ctx context.Context) bool {
	select {
	case <-time.After(a.period):
		return true
	case <-ctx.Done():
		return false
	}
}

// read reports a file as removed only if its directory is there. A file that cannot be
// read says nothing of what is wanted, so it never costs a workload its volumes.
func (a agent) read(name string) (w workload, removed bool, err error) {
	w, err = readWorkload(filepath.Join(a.dir, name+".yaml"))
	_, dirErr := os.Stat(a.dir)
	return w, errors.Is(err, fs.ErrNotExist) && dirErr == nil, err
}

// tend runs one workload again and again, until its file and its claims are gone.
func (a agent) tend(ctx context.Context, name string) {
	var said string
	report := func(err error) {
		if err != nil && err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			a.log.Error("workload failed", "workload", name, "error", err)
		}
	}
	for more := true; more; more = a.pause(ctx) {
		w, removed, err := a.read(name)
		if removed {
			_, err := a.volumes.sync(ctx, name, nil)
			report(err)
			return
		} else if err == nil {
			err = a.runOnce(ctx, name, w, report)
		}
		report(err)
	}
}

// runOnce lasts until the process ends, its file changes or one of its volumes fails.
func (a agent) runOnce(ctx context.Context, name string, w workload, report func(error)) error {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	group.Go(func() {
		for a.pause(ctx) {
			if now, removed, err := a.read(name); removed || err == nil && !reflect.DeepEqual(now, w) {
				cancel()
			} else {
				report(err)
			}
		}
	})
	env, err := a.volumes.sync(ctx, name, w.Volumes)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, w.Command[0], w.Command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel, cmd.WaitDelay = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }, 10*time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	a.log.Info("started", "workload", name, "pid", cmd.Process.Pid)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer cancel()
		_ = cmd.Wait()                                      // the log has its status
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its children would hold the volumes
		a.log.Info("ended", "workload", name, "status", cmd.ProcessState.String())
	}()
	stop := func() { cancel(); <-ended }
	defer stop()
	return a.volumes.guard(ctx, name, stop)
}
