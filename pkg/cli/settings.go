package cli

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/gloghandler"
	"github.com/berth-volumes/berth/util/secretdir"
)

const defaultRoot = "/var/lib/berth"

// settings say which root a command works on, and with which plugins.
type settings struct {
	types, layers []PluginType
	// root and configPath are absolute. An empty configPath means the default.
	root, configPath string
	// log is nil without --debug.
	log *slog.Logger
}

// readEnvironment fills in the global options that no flag gave.
func (s *settings) readEnvironment() (err error) {
	if s.configPath = cmp.Or(s.configPath, os.Getenv("BERTH_CONFIG")); s.configPath != "" {
		if s.configPath, err = filepath.Abs(s.configPath); err != nil {
			return err
		}
	}
	s.root, err = filepath.Abs(cmp.Or(s.root, os.Getenv("BERTH_ROOT"), defaultRoot))
	return err
}

// loadConfig reads the configuration file afresh.
func (s *settings) loadConfig() (*config.File, error) {
	var types, layers []config.Type
	for _, t := range s.layers {
		layers = append(layers, t.config)
	}
	for _, t := range s.types {
		types = append(types, t.config)
	}
	file, err := config.Load(s.configPath, types, layers...)
	if err != nil {
		return nil, notTheCall{err}
	}
	return file, nil
}

// newPlugin makes one of the file's plugins.
func (s *settings) newPlugin(plugin config.Plugin) volume.Plugin {
	i := slices.IndexFunc(s.types, func(t PluginType) bool { return t.config.Name == plugin.Type })
	return s.types[i].build(plugin)
}

// managerConfig reads the file and turns it into a manager's configuration, with
// a new plugin for each of file.Plugins. Call done after the manager is closed.
func (s *settings) managerConfig() (file *config.File, c manager.Config, done func(), err error) {
	if file, err = s.loadConfig(); err != nil {
		return nil, c, nil, err
	}
	c = manager.Config{
		Root:         s.root,
		Node:         file.Node,
		Classes:      file.Classes,
		DefaultClass: file.DefaultClass,
		Secrets:      resolver(file.Secrets),
		Log:          s.log,
	}
	for _, t := range s.layers {
		c.Layers = append(c.Layers, t.layer(file))
	}
	for _, plugin := range file.Plugins {
		c.Plugins = append(c.Plugins, s.newPlugin(plugin))
	}
	if file.Etcd == nil {
		return file, c, func() {}, nil
	}
	access := *file.Etcd
	access.Secrets = c.Secrets
	etcd, err := cluster.New(access)
	if err != nil {
		return nil, c, nil, notTheCall{fmt.Errorf("%s: cluster: %w", cmp.Or(s.configPath, config.DefaultPath), err)}
	}
	c.Cluster = etcd
	return file, c, func() { _ = etcd.Close() }, nil
}

// configured calls work with the manager's configuration.
func (s *settings) configured(work func(manager.Config) error) error {
	_, c, done, err := s.managerConfig()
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
func (s *settings) logSteps() error {
	s.log = slog.New(gloghandler.New())
	if flag.Lookup("v").Value.String() != "0" {
		return nil
	}
	return errors.Join(logTo(""), flag.Set("v", "1"))
}
