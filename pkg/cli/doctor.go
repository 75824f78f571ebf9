package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func doctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what this node lacks",
		Long: `Check the configuration, kernel, tools, privileges and state, and ask each plugin's
backend. The status is 1 if a check failed; a warning means that only some uses will fail.
The lines "state" and "cluster" give the stored format.`,
		Example: "  berth doctor",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var checks findings
			err := a.bounded(cmd.Context(), func(ctx context.Context) error {
				err := examine(ctx, a.settings, &checks)
				if err != nil && ctx.Err() == nil {
					// The rest of the node is still worth a look.
					a.settings.configPath = os.DevNull
					defer checks.fail("configuration", err)
					return checkNode(ctx, a.settings, &checks)
				}
				return ctx.Err()
			})
			if err != nil {
				return err
			}
			t := table{{"CHECK", "STATUS", "DETAIL"}}
			for _, check := range checks {
				t.add(check.Name, string(check.Status), check.Detail)
			}
			failed := slices.ContainsFunc(checks, func(c volume.Check) bool { return c.Status == volume.CheckFailed })
			return errors.Join(a.out.print(checks, t), failIf(failed))
		},
	}
}

// findings are the lines that doctor prints.
type findings []volume.Check

// add leaves out a failure that another check has already reported.
func (f *findings) add(name string, status volume.CheckStatus, detail string) {
	if status != volume.CheckFailed || !slices.ContainsFunc(*f, func(c volume.Check) bool { return c.Status == status && c.Detail == detail }) {
		*f = append(*f, volume.Check{Name: name, Status: status, Detail: detail})
	}
}

func (f *findings) fail(name string, err error) { f.add(name, volume.CheckFailed, advice.Text(err)) }

// examine fails only if the configuration is unusable. It prefers an agent's
// view, for it is the agent that would mount.
func examine(ctx context.Context, s *settings, f *findings) error {
	if agent, err := s.dialAgent(ctx); err == nil {
		defer agent.Close()
		res, err := agent.CheckNode(ctx, manager.CheckNodeRequest{})
		if *f = res.Checks; err != nil {
			f.fail("agent", err)
			return nil
		}
		f.checkHealth(ctx, agent)
		f.checkPlugins(ctx, agent)
		// The agent has an earlier reading of the file, and its next start needs this one.
		if err := s.configured(func(manager.Config) error { return nil }); err != nil {
			f.fail("configuration", err)
		}
		return nil
	}
	if err := checkNode(ctx, s, f); err != nil {
		return err
	}
	if !examineRoot(ctx, s, f) {
		examinePlugins(ctx, s, f)
	}
	return nil
}

func checkNode(ctx context.Context, s *settings, f *findings) error {
	return s.configured(func(c manager.Config) error {
		res, err := manager.CheckNode(ctx, c)
		*f = res.Checks
		return err
	})
}

// examineRoot reports whether it could open the root. It never makes one.
func examineRoot(ctx context.Context, s *settings, f *findings) bool {
	if _, err := os.Stat(filepath.Join(s.root, "plugins")); err != nil {
		return false
	}
	svc, err := s.connect(ctx)
	switch {
	case errors.Is(err, volume.ErrInUse):
		f.add("state", volume.CheckWarning, fmt.Sprintf(
			"not checked: another process has the root, and no agent answers at %s: if that lasts, see the agent's log or end the command", s.socketPath()))
		return false
	case err != nil:
		f.fail("state", err)
		return false
	}
	defer svc.Close()
	f.checkHealth(ctx, svc)
	f.checkPlugins(ctx, svc)
	return true
}

// examinePlugins asks the backends when the root cannot be used. A plugin works
// only under a manager, so one is opened on a temporary root.
func examinePlugins(ctx context.Context, s *settings, f *findings) {
	root, err := os.MkdirTemp("", "berth-doctor-")
	if err != nil {
		f.add("plugins", volume.CheckWarning, fmt.Sprintf("not checked: %v: set TMPDIR to a directory that can be written", err))
		return
	}
	defer removeShallow(root)
	err = s.configured(func(c manager.Config) error {
		c.Root, c.Cluster = root, nil
		m, err := manager.Open(ctx, c)
		if err != nil {
			return err
		}
		f.checkPlugins(ctx, m)
		return m.Close()
	})
	if err != nil {
		f.fail("plugins", err)
	}
}

func (f *findings) checkHealth(ctx context.Context, s service) {
	health, err := s.Health(ctx, manager.HealthRequest{})
	switch {
	case errors.Is(err, volume.ErrUnsupported):
		f.add("state", volume.CheckWarning, "not checked: the agent is of an earlier release: restart it, which disturbs no mount")
	case err != nil:
		f.fail("state", err)
	case health.StateError != "":
		f.add("state", volume.CheckFailed, advice.Reword(health.StateError, health.Remedies...))
	default:
		f.add("state", volume.CheckOK, fmt.Sprint("stored format ", health.StateFormat))
	}
	if health.CatalogError != "" {
		f.add("cluster", volume.CheckFailed, advice.Reword(health.CatalogError, health.Remedies...))
	} else if health.CatalogFormat != 0 {
		f.add("cluster", volume.CheckOK, fmt.Sprint("stored format ", health.CatalogFormat))
	}
}

func (f *findings) checkPlugins(ctx context.Context, s service) {
	res, err := s.ListPlugins(ctx, manager.ListPluginsRequest{})
	if err != nil {
		f.fail("plugins", err)
	}
	for _, p := range res.Plugins {
		if p.Healthy {
			f.add("plugin "+p.Name, volume.CheckOK, "healthy")
		} else {
			f.add("plugin "+p.Name, volume.CheckFailed, p.Error)
		}
	}
}

// removeShallow removes a temporary root, down to the entries of the plugins' directories.
// Below those a check that was given up may yet mount a backend, as one of NFS does.
func removeShallow(root string) {
	for _, pattern := range []string{"*/*/*", "*/*", "*"} {
		names, _ := fs.Glob(os.DirFS(root), pattern) // the patterns are valid
		for _, name := range names {
			_ = os.Remove(filepath.Join(root, name))
		}
	}
	_ = os.Remove(root)
}
