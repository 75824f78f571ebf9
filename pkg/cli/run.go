package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/cli/internal/gate"
	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
)

func (a *app) runCommand() *cobra.Command {
	var shared manager.SetUpRequest
	var specs []string
	cmd := &cobra.Command{
		Use:   "run -v NAME:PATH[:ro]... -- COMMAND [ARG]...",
		Short: "Mount volumes for as long as a command runs",
		Long: `Mount volumes, run a command and release them. Signals go on to the command, and
its exit status is Berth's. --timeout limits mounting and releasing, not the command.`,
		Example:               "  berth run -v db:/mnt/db:ro -v backup:/mnt/backup -- cp -a /mnt/db/. /mnt/backup",
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("missing COMMAND")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, argv []string) error {
			claims, err := parseClaims(specs, shared)
			if err != nil {
				return wrongCall("--volume: %w", err)
			}
			return a.run(cmd.Context(), claims, argv)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the command's name is its own
	flags.StringArrayVarP(&specs, "volume", "v", nil, "mount `NAME:PATH[:ro]` (repeatable)")
	claimFlags(cmd, &shared)
	require(cmd, "volume")
	return cmd
}

// parseClaims returns a claim per NAME:PATH[:ro].
func parseClaims(specs []string, shared manager.SetUpRequest) ([]manager.SetUpRequest, error) {
	var claims []manager.SetUpRequest
	for i, spec := range specs {
		claim := shared
		name, rest, _ := strings.Cut(spec, ":")
		path, option, hasOption := strings.Cut(rest, ":")
		if name == "" || path == "" || hasOption && option != "ro" && option != "rw" {
			return nil, fmt.Errorf("%q is not NAME:PATH or NAME:PATH:ro", spec)
		}
		target, err := absolute(path)
		if err != nil {
			return nil, err
		}
		claim.Volume, claim.Name, claim.Target, claim.ReadOnly = name, strconv.Itoa(i+1), target, option == "ro"
		claims = append(claims, claim)
	}
	return claims, nil
}

// run ties the claims to the command's process and not to its own. If it is
// killed, the command keeps its volumes, and recovery releases them afterwards.
func (a *app) run(ctx context.Context, claims []manager.SetUpRequest, argv []string) error {
	process, err := gate.Start(argv)
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", argv[0], err)
	}
	stopRelay := relaySignals(process.Process)
	workload := fmt.Sprintf("run-%d-%s", process.Pid, strings.ToLower(rand.Text()[:6]))

	asked := false // a claim that failed may have happened
	setUpErr := a.use(ctx, func(ctx context.Context, s service) error {
		asked = true
		for _, claim := range claims {
			claim.Workload, claim.Until, claim.PID = workload, manager.UntilExit, process.Pid
			stop := a.showProgress(ctx, s, claim.Volume)
			_, err := s.SetUp(ctx, claim)
			if stop(); err != nil {
				return err
			}
		}
		return nil
	})
	if setUpErr == nil {
		process.Open()
	}
	status, waitErr := process.Wait()
	stopRelay()

	released := !asked || a.releaseAfterRun(ctx, workload)
	switch err := errors.Join(setUpErr, waitErr); {
	case err != nil:
		return err
	case status != 0:
		return exitStatus(status)
	}
	return failIf(!released)
}

// releaseAfterRun reports whether the workload's claims went.
func (a *app) releaseAfterRun(ctx context.Context, workload string) bool {
	res, err := call(ctx, a, "", service.TearDown, manager.TearDownRequest{Workload: workload})
	a.warnEach("is still releasing", res.Releasing)
	if err != nil {
		a.warn("%s ('berth recover' finishes the release)", advice.Text(err))
	}
	return err == nil
}

// relaySignals passes this process's signals on, until stop is called.
func relaySignals(to *os.Process) (stop func()) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	go func() {
		for sig := range signals {
			// A terminal sends its keys' signals to the command itself.
			if typed := (sig == unix.SIGINT || sig == unix.SIGQUIT) && inForeground(); !typed {
				_ = to.Signal(sig) // fails only once it has exited
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetUint32(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}
