package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/internal/conformance"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func pluginTestCommand(a *app) *cobra.Command {
	var suite conformance.Config
	var req manager.ProvisionRequest
	var only []string
	cmd := &cobra.Command{
		Use:   "test PLUGIN",
		Short: "Check that a plugin and its backend can be trusted with data",
		Long: "Check that a plugin and its backend can be trusted with data. The test makes volumes named volumetest-*, and deletes them. " +
			"It leaves all others alone, and the root too. The status is 1 if an ability fails.",
		Example:           "  berth plugins test loop\n  berth plugins test ceph --class fast --only snapshot,clone",
		ValidArgsFunction: completeConfigured(a.settings, (*config.File).PluginNames),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && a.settings.hasPlugin(cmd.Name()) {
				return nil
			}
			return operands(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 { // "plugins PLUGIN", for a plugin named test
				return cmd.Parent().RunE(cmd, []string{cmd.Name()})
			}
			if err := configureSuite(a, &suite, args[0], req); err != nil {
				return err
			}
			return runSuite(cmd.Context(), a, suite, only)
		},
	}
	flags := cmd.Flags()
	optionFlags(flags, &req, named("class", "size", "param", "fs", "access", "secret"))
	flags.Lookup("class").Usage = "give the volumes the settings of `CLASS`"
	flags.Lookup("size").Usage = "`SIZE` of each volume (default 320Mi)"
	for _, name := range []string{"param", "fs", "access", "secret"} {
		cmd.MarkFlagsMutuallyExclusive("class", name)
	}
	pairsFlag(flags, &suite.SnapshotParameters, "snapshot-param", "pass `KEY=VALUE` with each snapshot (repeatable)")
	flags.BoolVar(&suite.NoFreeze, "no-freeze", false, "only flush before a snapshot, for a backend that freezes the filesystem itself")
	flags.StringVar(&suite.Handle, "overwrite", "", "use and overwrite the empty volume `HANDLE`, if the plugin cannot create one")
	pathFlag(flags, &suite.Dir, "dir", "mount under `DIR`, which a CSI driver must see too (default $TMPDIR or /tmp)")
	flags.StringSliceVar(&only, "only", nil, "test only `ABILITY` (repeatable)")
	return cmd
}

func (s *settings) hasPlugin(name string) bool {
	if s.readEnvironment() != nil {
		return false
	}
	file, err := s.loadConfig()
	return err == nil && slices.Contains(file.PluginNames(), name)
}

// configureSuite fills in what the configuration file and the volume's flags say.
func configureSuite(a *app, suite *conformance.Config, name string, req manager.ProvisionRequest) error {
	file, err := a.settings.loadConfig()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(file.Plugins, func(p config.Plugin) bool { return p.Name == name })
	if i < 0 {
		return wrongCall("there is no plugin %q: use one of %s", name, strings.Join(file.PluginNames(), ", "))
	}
	if req.Class != "" {
		class := file.Classes[req.Class]
		if class.Plugin != name {
			return wrongCall("plugin %s has no class %q: 'berth capacity' lists the classes", name, req.Class)
		}
		if req.Options = class.Options; class.Layer.Name != "" {
			a.out.warn("the test is of plugin %s alone, without the encryption of class %s", name, req.Class)
		}
	}
	suite.New = func() volume.Plugin { return a.settings.newPlugin(file.Plugins[i]) }
	suite.Options, suite.Size, suite.Node, suite.Secrets = req.Options, req.Size, file.Node, resolver(file.Secrets)
	return nil
}

func runSuite(ctx context.Context, a *app, suite conformance.Config, only []string) error {
	for _, name := range only {
		if !slices.Contains(conformance.Abilities(), name) {
			return wrongCall("--only: there is no ability %q: use %s", name, strings.Join(conformance.Abilities(), ", "))
		}
	}
	if !conformance.Privileged() {
		return errors.New("the test mounts volumes: run berth as root")
	}
	// After a signal or the timeout, the case that is running ends and cleans up.
	return a.bounded(ctx, func(ctx context.Context) error {
		line := a.out.statusLine()
		report, err := conformance.Run(suite, func(name string, run func() conformance.Result) {
			if ctx.Err() == nil && (len(only) == 0 || slices.Contains(only, name)) {
				line.show("testing " + name)
				run()
			}
		})
		line.clear()
		for _, left := range report.Left {
			a.out.warn("left behind: %s", left)
		}
		if err != nil {
			return err
		}
		return cmp.Or(a.out.print(report, reportTables(report)...), ctx.Err(), failIf(!report.OK()))
	})
}

// reportTables returns each failure, and then the abilities.
func reportTables(report conformance.Report) (tables []table) {
	abilities := table{{"ABILITY", "RESULT", "NOTES"}}
	for _, result := range report.Results {
		abilities.add(result.Ability, string(result.Status), strings.Join(result.Notes, "; "))
		for _, failure := range result.Failures {
			t := table{{result.Ability + " failed"}}
			for line := range strings.Lines(failure.String()) {
				t.add("  " + strings.TrimSpace(line))
			}
			tables = append(tables, t)
		}
	}
	return append(tables, abilities)
}
