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
	"github.com/berth-volumes/berth/util/bytesize"
)

func runCommand(a *app) *cobra.Command {
	var shared manager.SetUpRequest
	var volumes, scratch []string
	var class string
	cmd := &cobra.Command{
		Use:   "run [-v NAME:PATH[:OPTIONS]]... [--scratch SIZE:PATH]... -- COMMAND [ARG]...",
		Short: "Mount volumes for as long as a command runs",
		Long: `Mount volumes, run a command and release them. Signals go on to the command, and
its exit status is Berth's. --timeout limits mounting and releasing, not the command.`,
		Example: `  berth run -v db:/mnt/db:ro -v backup:/mnt/backup -- cp -a /mnt/db/. /mnt/backup
  berth run -v db:/mnt/db:snapshot -- restic backup /mnt/db
  berth run --scratch 10Gi:/mnt/work -- make -C /src O=/mnt/work`,
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("missing COMMAND")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, argv []string) error {
			claims, err := parseClaims(volumes, scratch, class, shared)
			switch {
			case err != nil:
				return err
			case len(claims) == 0:
				return wrongCall("there is nothing to mount: give --volume or --scratch")
			case class != "" && len(scratch) == 0:
				return wrongCall("--class goes with --scratch")
			}
			return run(cmd.Context(), a, claims, argv)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the command's name is its own
	flags.StringArrayVarP(&volumes, "volume", "v", nil, "mount `NAME:PATH[:OPTIONS]`: ro, noexec, nosuid, nodev, or snapshot for a clone of this instant (repeatable)")
	flags.StringArrayVar(&scratch, "scratch", nil, "mount a new volume of `SIZE:PATH[:OPTIONS]`, and destroy it afterwards (repeatable)")
	flags.StringVar(&class, "class", "", "make the volumes of --scratch from `CLASS`")
	claimFlags(cmd, &shared)
	return cmd
}

// parseClaim reads WHAT:PATH[:OPTIONS], and gives WHAT as the claim's volume.
func parseClaim(spec, what string, claim manager.SetUpRequest) (_ manager.SetUpRequest, err error) {
	name, rest, _ := strings.Cut(spec, ":")
	path, list, hasOptions := strings.Cut(rest, ":")
	wrong := fmt.Errorf("%q is not %s:PATH, or %[2]s:PATH:OPTIONS with some of ro, noexec, nosuid, nodev and, for a volume, snapshot", spec, what)
	if claim.Volume = name; name == "" || path == "" {
		return claim, wrong
	}
	for option := range strings.SplitSeq(list, ",") {
		switch {
		case !hasOptions, option == "rw":
		case option == "ro":
			claim.ReadOnly = true
		case option == "noexec":
			claim.NoExec = true
		case option == "nosuid":
			claim.NoSuid = true
		case option == "nodev":
			claim.NoDev = true
		case option == "snapshot" && claim.Scratch == nil:
			claim.Volume, claim.Scratch = "", &manager.ProvisionRequest{Clone: name}
		default:
			return claim, wrong
		}
	}
	claim.Target, err = absolute(path)
	return claim, err
}

// parseClaims returns a claim for each use of --volume and of --scratch.
func parseClaims(volumes, scratch []string, class string, shared manager.SetUpRequest) (claims []manager.SetUpRequest, _ error) {
	for _, spec := range volumes {
		claim, err := parseClaim(spec, "NAME", shared)
		if err != nil {
			return nil, wrongCall("--volume: %w", err)
		}
		claims = append(claims, claim)
	}
	for _, spec := range scratch {
		shared.Scratch = &manager.ProvisionRequest{Class: class}
		claim, err := parseClaim(spec, "SIZE", shared)
		if err == nil {
			claim.Scratch.Size, err = bytesize.Parse(claim.Volume)
		}
		if claim.Volume = ""; err != nil {
			return nil, wrongCall("--scratch: %w", err)
		}
		claims = append(claims, claim)
	}
	for i := range claims {
		claims[i].Name = strconv.Itoa(i + 1)
	}
	return claims, nil
}

// run ties the claims to the command's process and not to its own. If it is
// killed, the command keeps its volumes, and recovery releases them afterwards.
func run(ctx context.Context, a *app, claims []manager.SetUpRequest, argv []string) error {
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
			stop := a.out.showProgress(ctx, s, claim.Volume)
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

	released := !asked || releaseAfterRun(ctx, a, workload)
	switch err := errors.Join(setUpErr, waitErr); {
	case err != nil:
		return err
	case status != 0:
		return exitStatus(status)
	}
	return failIf(!released)
}

// releaseAfterRun reports whether the workload's claims went.
func releaseAfterRun(ctx context.Context, a *app, workload string) bool {
	res, err := call(ctx, a, "", service.TearDown, manager.TearDownRequest{Workload: workload})
	a.out.warnEach("is still releasing", res.Releasing)
	if err != nil {
		a.out.warn("%s ('berth recover' finishes the release)", advice.Text(err))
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
