package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func rootCommand(a *app) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group(&cobra.Command{Use: "berth", Short: "Provision, attach and mount volumes for the workloads of a Linux node"})
	root.Example = `  berth create db --size 1Gi
  berth mount db --workload web-1
  berth unmount db --workload web-1
  berth delete db`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = a.settings.version().Version
	root.Flags().Bool("version", false, "print the version") // leaves -v to the commands
	root.SetOut(a.out.stdout)
	root.SetErr(a.out.stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 { // the flag was meant for a mistyped command
			return cmp.Or(cmd.Args(cmd, cmd.Flags().Args()), err)
		}
		if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
			return fmt.Errorf("--%s: %w", bad.GetFlag().Name, bad.Unwrap())
		}
		return err
	})
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(cmd.ValidateRequiredFlags(), refuseEmpty(cmd.Flags())); err != nil {
			return err
		}
		if a.parsed = true; cmd.Name() == cobra.ShellCompRequestCmd { // no other command should pay for this
			addCompletions(a.settings, root)
		}
		if a.out.debug {
			if err := a.settings.logSteps(); err != nil {
				return err
			}
		}
		return a.settings.readEnvironment()
	}
	globalFlags(a, root)

	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	add("Volumes", createCommand(a), importCommand(a), listCommand(a), showCommand(a), expandCommand(a),
		updateCommand(a), renameCommand(a), snapshotCommand(a), rollbackCommand(a), moveCommand(a), exportCommand(a),
		deleteCommand(a), undeleteCommand(a), forgetCommand(a))
	add("Workloads", mountCommand(a), unmountCommand(a), runCommand(a))
	add("Backends", pluginsCommand(a), capacityCommand(a), discoverCommand(a))
	add("Rescue", doctorCommand(a), recoverCommand(a), cancelCommand(a), repairCommand(a), wipeCommand(a))
	add("Nodes", agentCommand(a), nodesCommand(a), eventsCommand(a), drainCommand(a), detachCommand(a), clusterCommand(a))
	root.AddCommand(versionCommand(a))
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	group(completion).Example = "  source <(berth completion bash)"
	return root
}

func globalFlags(a *app, root *cobra.Command) {
	flags := root.PersistentFlags()
	pathFlag(flags, &a.settings.root, "root", "keep state and mounts in `DIR` (default $BERTH_ROOT or "+defaultRoot+")")
	pathFlag(flags, &a.settings.configPath, "config", "read `FILE` (default $BERTH_CONFIG or /etc/berth/config.yaml)")
	flags.Func("timeout", "give up after `DURATION`, such as 30s (default never)", func(text string) (err error) {
		if a.timeout, err = time.ParseDuration(text); err != nil || a.timeout < 0 {
			return fmt.Errorf("%.40q is not a duration: write it as 30s or 5m", text)
		}
		return nil
	})
	flags.FuncP("output", "o", "print as `FORMAT`: table or json (default table)", func(text string) error {
		if a.out.json = strings.EqualFold(text, "json"); !a.out.json && !strings.EqualFold(text, "table") {
			return fmt.Errorf("unknown format %.40q: use table or json", text)
		}
		return nil
	})
	flags.BoolVar(&a.out.debug, "debug", false, "log each step to standard error, if no agent does the work")
}

// group makes cmd one that only holds others.
func group(cmd *cobra.Command) *cobra.Command {
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("unknown command %q: did you mean %s?", args[0], strings.Join(similar, " or "))
		}
		return fmt.Errorf("unknown command %q", args[0])
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cmd.SetOut(cmd.ErrOrStderr())
		return cmp.Or[error](cmd.Help(), exitStatus(2))
	}
	return cmd
}
