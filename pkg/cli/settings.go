package cli

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/gloghandler"
	"github.com/berth-volumes/berth/util/secretdir"
)

// loadConfig reads the configuration file afresh.
func (a *app) loadConfig() (*config.File, error) {
	var types, layers []config.Type
	for _, t := range a.layers {
		layers = append(layers, t.config)
	}
	for _, t := range a.types {
		types = append(types, t.config)
	}
	file, err := config.Load(a.configPath, types, layers...)
	if err != nil {
		return nil, notTheCall{err}
	}
	return file, nil
}

// newPlugin makes one of the file's plugins.
func (a *app) newPlugin(plugin config.Plugin) volume.Plugin {
	i := slices.IndexFunc(a.types, func(t PluginType) bool { return t.config.Name == plugin.Type })
	return a.types[i].build(plugin)
}

// managerConfig turns the file into a manager's configuration, with a new
// plugin for each of file.Plugins. Call done after the manager is closed.
func (a *app) managerConfig(file *config.File) (c manager.Config, done func(), err error) {
	c = manager.Config{
		Root:         a.root,
		Node:         file.Node,
		Layers:       a.newLayers(file),
		Classes:      file.Classes,
		DefaultClass: file.DefaultClass,
		Secrets:      resolver(file.Secrets),
		Log:          a.log,
	}
	for _, plugin := range file.Plugins {
		c.Plugins = append(c.Plugins, a.newPlugin(plugin))
	}
	if file.Etcd == nil {
		return c, func() {}, nil
	}
	settings := *file.Etcd
	settings.Secrets = c.Secrets
	etcd, err := cluster.New(settings)
	if err != nil {
		return c, nil, notTheCall{fmt.Errorf("%s: cluster: %w", cmp.Or(a.configPath, config.DefaultPath), err)}
	}
	c.Cluster = etcd
	return c, func() { _ = etcd.Close() }, nil
}

// configured calls work with the manager's configuration.
func (a *app) configured(work func(manager.Config) error) error {
	file, err := a.loadConfig()
	if err != nil {
		return err
	}
	c, done, err := a.managerConfig(file)
	if err != nil {
		return err
	}
	defer done()
	return work(c)
}

func resolver(dir secretdir.Dir) volume.SecretResolver {
	return func(_ context.Context, ref string) (volume.Secret, error) {
		values, err := dir.Get(ref)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
			// Never ErrNotFound, which a plugin's caller takes for a missing volume.
			return nil, volume.Errorf(volume.ErrInvalid, "%w", err)
		}
		return values, err
	}
}

// logSteps logs at level 1 to standard error, unless the agent's -v has set a level.
func (a *app) logSteps() error {
	a.log = slog.New(gloghandler.New())
	if flag.Lookup("v").Value.String() != "0" {
		return nil
	}
	return errors.Join(logTo(""), flag.Set("v", "1"))
}
