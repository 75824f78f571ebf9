package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/utils/clock"
)

const defaultRoot = "/var/lib/berth"

// app is what every command shares.
type app struct {
	types, layers  []PluginType
	stdout, stderr io.Writer
	clock          clock.WithTicker

	// root and configPath are absolute. An empty configPath means the default.
	root       string
	configPath string
	timeout    time.Duration
	json       bool
	debug      bool
	// log is nil without --debug.
	log *slog.Logger
	// parsed says that the arguments were well formed.
	parsed bool
}

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group(&cobra.Command{Use: "berth", Short: "Provision, attach and mount volumes for the workloads of a Linux node"})
	root.Example = `  berth create db --size 1Gi
  berth mount db --workload web-1
  berth unmount db --workload web-1
  berth delete db`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = a.version().Version
	root.Flags().Bool("version", false, "print the version") // leaves -v to the commands
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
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
		a.parsed = true
		if a.debug {
			if err := a.logSteps(); err != nil {
				return err
			}
		}
		return a.readEnvironment()
	}
	a.globalFlags(root)

	add := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	add("Volumes", a.createCommand(), a.importCommand(), a.listCommand(), a.showCommand(), a.expandCommand(),
		a.updateCommand(), a.renameCommand(), a.snapshotCommand(), a.rollbackCommand(), a.moveCommand(), a.exportCommand(),
		a.deleteCommand(), a.undeleteCommand(), a.forgetCommand())
	add("Workloads", a.mountCommand(), a.unmountCommand(), a.runCommand())
	add("Backends", a.pluginsCommand(), a.capacityCommand(), a.discoverCommand())
	add("Rescue", a.doctorCommand(), a.recoverCommand(), a.cancelCommand(), a.repairCommand(), a.wipeCommand())
	add("Nodes", a.agentCommand(), a.nodesCommand(), a.eventsCommand(), a.drainCommand(), a.detachCommand(), a.clusterCommand())
	root.AddCommand(a.versionCommand())
	a.addCompletionCommand(root)
	return root
}

func (a *app) globalFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	pathFlag(flags, &a.root, "root", "keep state and mounts in `DIR` (default $BERTH_ROOT or "+defaultRoot+")")
	pathFlag(flags, &a.configPath, "config", "read `FILE` (default $BERTH_CONFIG or /etc/berth/config.yaml)")
	flags.Func("timeout", "give up after `DURATION`, such as 30s (default never)", func(text string) (err error) {
		if a.timeout, err = time.ParseDuration(text); err != nil || a.timeout < 0 {
			return fmt.Errorf("%.40q is not a duration: write it as 30s or 5m", text)
		}
		return nil
	})
	flags.FuncP("output", "o", "print as `FORMAT`: table or json (default table)", func(text string) error {
		if a.json = strings.EqualFold(text, "json"); !a.json && !strings.EqualFold(text, "table") {
			return fmt.Errorf("unknown format %.40q: use table or json", text)
		}
		return nil
	})
	flags.BoolVar(&a.debug, "debug", false, "log each step to standard error, if no agent does the work")
}

// readEnvironment fills in the global options that no flag gave.
func (a *app) readEnvironment() (err error) {
	if a.configPath = cmp.Or(a.configPath, os.Getenv("BERTH_CONFIG")); a.configPath != "" {
		if a.configPath, err = filepath.Abs(a.configPath); err != nil {
			return err
		}
	}
	a.root, err = filepath.Abs(cmp.Or(a.root, os.Getenv("BERTH_ROOT"), defaultRoot))
	return err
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
