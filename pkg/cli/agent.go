package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/golang/glog"
	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/cli/internal/agent"
	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/gloghandler"
)

func agentCommand(a *app) *cobra.Command {
	var readyTimeout time.Duration
	var logDir string
	var vmoduleFollows bool
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Serve the API, and retry unfinished work in the background",
		Long: `Recover this node's volumes, then serve commands and the API on ROOT/berth.sock and
wherever the configuration's "serve" says. SIGHUP reloads the configuration.
Stopping the agent disturbs no mount.`,
		Example: `  berth agent
  berth agent -v 1 --vmodule trace=2`,
		Args: func(cmd *cobra.Command, args []string) error {
			if vmoduleFollows && len(args) > 0 {
				return errors.Join(flag.Set("vmodule", args[0]), operands(cmd, args[1:]))
			}
			return operands(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if readyTimeout < 0 {
				return wrongCall("--ready-timeout cannot be negative")
			}
			if err := logTo(logDir); err != nil {
				return err
			}
			defer glog.Flush()
			a.settings.log = slog.New(gloghandler.New())
			if err := runAgent(cmd.Context(), a, readyTimeout); err != nil {
				return notTheCall{err}
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&readyTimeout, "ready-timeout", time.Minute, "report readiness after `DURATION`, even if a volume is still recovering")
	flags.FuncP("v", "v", "log at `LEVEL`: 1 for each step, 2 for each call and how long it took", func(text string) error {
		// glog's own spelling, -vmodule, arrives as -v and "module".
		if patterns, ok := strings.CutPrefix(text, "module="); ok {
			return flag.Set("vmodule", patterns)
		} else if text == "module" {
			vmoduleFollows = true
			return nil
		}
		return flag.Set("v", text)
	})
	flags.Func("vmodule", "set the level by source file, as `PATTERN=LEVEL,...`", flag.Lookup("vmodule").Value.Set)
	pathFlag(flags, &logDir, "log-dir", "log to files in `DIR`, and only errors to standard error")
	return cmd
}

// logTo sends glog's output to files in dir, or to standard error if it is empty.
func logTo(dir string) error {
	if dir == "" {
		return flag.Set("logtostderr", "true")
	}
	return errors.Join(os.MkdirAll(dir, 0o750), flag.Set("log_dir", dir), flag.Set("logtostderr", "false"))
}

func runAgent(ctx context.Context, a *app, readyTimeout time.Duration) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	ctx, stop := untilSignal(ctx)
	defer stop()

	file, c, done, err := a.settings.managerConfig()
	if err != nil {
		return err
	}
	defer done()
	current := &running{settings: a.settings, file: file, plugins: c.Plugins}
	a.settings.log.Info("starting", "version", a.settings.version().Version, "root", a.settings.root)
	return agent.Run(ctx, agent.Config{
		Manager: c, Secrets: file.Secrets, Socket: a.settings.socketPath(), Serve: file.Serve, Version: a.settings.version().Version,
		ReadyTimeout: readyTimeout, Clock: a.clock, Reload: current.reload, Hangups: hangups,
	})
}

// running is the configuration that an agent has, and the plugins made from it.
type running struct {
	settings *settings
	file     *config.File
	plugins  []volume.Plugin // in the order of file.Plugins
}

// reload keeps each plugin whose settings are the same, with its connections.
func (r *running) reload(apply func(manager.ReconfigureRequest, agent.Serve) error) error {
	file, err := r.settings.loadConfig()
	if err != nil {
		return err
	}
	if key := fixedKey(r.file, file); key != "" {
		return fmt.Errorf("%s cannot change while the agent runs: restart it, which disturbs no mount", key)
	}
	request := manager.ReconfigureRequest{Classes: file.Classes, DefaultClass: file.DefaultClass}
	for _, plugin := range file.Plugins {
		if i := slices.IndexFunc(r.file.Plugins, func(old config.Plugin) bool { return reflect.DeepEqual(old, plugin) }); i >= 0 {
			request.Plugins = append(request.Plugins, r.plugins[i])
		} else {
			request.Plugins = append(request.Plugins, r.settings.newPlugin(plugin))
		}
	}
	if err := apply(request, file.Serve); err != nil {
		return err
	}
	r.file, r.plugins = file, request.Plugins
	return nil
}

// fixedKey names a key that differs and that only a restart can change.
func fixedKey(old, file *config.File) string {
	switch {
	case file.Node != old.Node:
		return "node"
	case file.Secrets != old.Secrets:
		return "secrets"
	case !reflect.DeepEqual(file.Etcd, old.Etcd):
		return "cluster"
	case !reflect.DeepEqual(file.Layers, old.Layers):
		return "layers"
	}
	return ""
}
