package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/fileperm"
	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
)

func mountCommand(a *app) *cobra.Command {
	var req manager.SetUpRequest
	var scratch bool
	var made manager.ProvisionRequest
	cmd := &cobra.Command{
		Use:   "mount NAME --workload ID",
		Short: "Mount a volume for a workload, and print the path",
		Long: `Mount a volume for a workload, and print the path. The claim lasts until
'berth unmount', also across reboots. The same claim again succeeds.`,
		Example: `  cd "$(berth mount db --workload web-1)"
  berth mount db --workload pg --target /srv/pg --sub-path data --owner 70:70 --mode 0700
  berth mount work --workload build-7 --scratch --size 10Gi`,
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Volume = args[0]; req.Force && !req.TakeOver {
				return wrongCall("--force goes with --take-over")
			}
			if scratch {
				req.Scratch = &made
			} else if given := options.Flags(made); len(given) > 0 {
				return wrongCall("%s goes with --scratch: a volume that exists has its own settings", given[0])
			}
			mount, err := call(cmd.Context(), a, req.Volume, service.SetUp, req)
			switch {
			case err != nil:
				return err
			case a.out.json:
				return a.out.printJSON(mount)
			}
			_, err = fmt.Fprintln(a.out.stdout, mount.Path) // unescaped: scripts use it
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Workload, "workload", "", "`ID` of the workload that uses it")
	flags.StringVar(&req.Name, "name", "", "`NAME` of the claim, if a workload has several of one volume (default the volume's)")
	flags.BoolVar(&req.ReadOnly, "read-only", false, "allow no writes through this mount")
	pathFlag(flags, &req.Target, "target", "mount at `PATH`, which must be empty or missing (default under the root)")
	claimFlags(cmd, &req)
	parsedFlag(flags, &req.Until, parseLifetime, "until", "keep the claim until `WHEN`: released or reboot (default released)")
	flags.BoolVar(&req.TakeOver, "take-over", false, "take the volume from another node, fencing that node first")
	flags.BoolVar(&req.Force, "force", false, "take it over even if the node cannot be fenced, or is alive and using it")
	flags.BoolVar(&scratch, "scratch", false, "make the volume, with the flags of create, and destroy it after its last claim")
	optionFlags(flags, &made, func(option options.Option) bool { return !option.Policy && flags.Lookup(option.Name) == nil })
	require(cmd, "workload")
	return cmd
}

// claimFlags are those that mount and run share.
func claimFlags(cmd *cobra.Command, req *manager.SetUpRequest) {
	flags := cmd.Flags()
	var given manager.ProvisionRequest
	optionFlags(flags, &given, named("sub-path", "owner", "mode"))
	cmd.PreRun = func(*cobra.Command, []string) {
		req.SubPath, req.Owner, req.Mode = given.SubPath, given.Owner, given.Mode
	}
	parsedFlag(flags, &req.FSGroup, pointer(fileperm.ParseID), "fs-group", "let the group `GID` read and write all of the volume")
	flags.BoolVar(&req.NoExec, "noexec", false, "run no program from this mount")
	flags.BoolVar(&req.NoSuid, "nosuid", false, "ignore setuid and setgid bits on this mount")
	flags.BoolVar(&req.NoDev, "nodev", false, "open no device node on this mount")
	flags.StringVar(&req.SELinuxLabel, "selinux-label", "", "mount with the SELinux `CONTEXT`")
	pairsFlag(flags, &req.Labels, "label", "note `KEY=VALUE` on the claim (repeatable)")
}

func parseLifetime(text string) (manager.Lifetime, error) {
	switch strings.ToLower(text) {
	case "released":
		return manager.UntilReleased, nil
	case "reboot":
		return manager.UntilReboot, nil
	}
	return "", fmt.Errorf("%.40q does not end a claim: use released or reboot, or 'berth run' to tie it to a command", text)
}
