package manager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// setup is one configuration of plugins and classes. It never changes, so a
// call works with the one that it began under.
type setup struct {
	plugins      []volume.Plugin
	classes      map[string]Class
	defaultClass string
}

func newSetup(request ReconfigureRequest) (*setup, error) {
	s := &setup{slices.Clone(request.Plugins), maps.Clone(request.Classes), request.DefaultClass}
	if len(s.plugins) == 0 {
		return nil, volume.Errorf(volume.ErrInvalid, "at least one plugin is required")
	}
	seen := map[string]bool{}
	for _, plugin := range s.plugins {
		if err := volume.CheckName("plugin", plugin.Name()); err != nil {
			return nil, err
		}
		if seen[plugin.Name()] {
			return nil, volume.Errorf(volume.ErrInvalid, "two plugins are named %s: rename one", plugin.Name())
		}
		seen[plugin.Name()] = true
	}
	for _, name := range slices.Sorted(maps.Keys(s.classes)) {
		if err := volume.CheckName("class", name); err != nil {
			return nil, err
		}
		class := s.classes[name]
		if _, err := s.plugin(class.Plugin); err != nil {
			return nil, fmt.Errorf("class %s: %w", name, err)
		}
		if _, err := class.normalized(); err != nil {
			return nil, fmt.Errorf("class %s: %w", name, err)
		}
	}
	if s.defaultClass != "" {
		if _, err := s.class(s.defaultClass); err != nil {
			return nil, fmt.Errorf("the default class: %w", err)
		}
	}
	return s, nil
}

func (s *setup) plugin(name string) (volume.Plugin, error) {
	for _, plugin := range s.plugins {
		if plugin.Name() == name {
			return plugin, nil
		}
	}
	var names []string
	for _, plugin := range s.plugins {
		names = append(names, plugin.Name())
	}
	return nil, volume.Errorf(volume.ErrInvalid, "no plugin named %q is configured: there is %s", name, strings.Join(names, ", "))
}

// selected returns the named plugin, or all of them if name is empty.
func (s *setup) selected(name string) ([]volume.Plugin, error) {
	if name == "" {
		return s.plugins, nil
	}
	plugin, err := s.plugin(name)
	if err != nil {
		return nil, volume.Errorf(volume.ErrNotFound, "%v", err)
	}
	return []volume.Plugin{plugin}, nil
}

func (s *setup) class(name string) (Class, error) {
	class, ok := s.classes[name]
	if !ok {
		return class, volume.Errorf(volume.ErrInvalid, "no class named %q is configured: there is %s", name, listOrNone(slices.Sorted(maps.Keys(s.classes))))
	}
	return class, nil
}

func listOrNone[T ~string](items []T) string {
	if len(items) == 0 {
		return "none"
	}
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = string(item)
	}
	return strings.Join(words, ", ")
}

// Reconfigure replaces the plugins and classes; if it fails, nothing changes.
// Calls under way finish with the old ones, which Close closes.
func (m *Manager) Reconfigure(_ context.Context, request ReconfigureRequest) error {
	next, err := newSetup(request)
	if err != nil {
		return err
	}
	return m.install(next)
}

func (m *Manager) install(next *setup) error {
	m.setupMutex.Lock()
	defer m.setupMutex.Unlock()
	if m.closing.Err() != nil {
		return errClosed
	}
	var fresh []volume.Plugin
	for _, plugin := range next.plugins {
		// Comparing a plugin that is a struct value may panic, so it counts as new.
		if reflect.ValueOf(plugin).Comparable() && slices.Contains(m.started, plugin) {
			continue
		}
		dir, err := m.root.MakePluginDir(plugin.Name())
		if err == nil {
			err = plugin.Init(volume.Host{
				Node: m.self.Node, Dir: dir, Log: m.log.With("plugin", plugin.Name()), Secrets: m.secrets,
				Observe: func(event volume.Event) {
					event.Plugin = plugin.Name()
					m.hook(event)
				},
			})
		}
		if err != nil {
			_ = closePlugins(fresh)
			return fmt.Errorf("plugin %s: %w", plugin.Name(), err)
		}
		fresh = append(fresh, plugin)
	}
	m.started = append(m.started, fresh...)
	m.setup.Store(next)
	return nil
}

func closePlugins(plugins []volume.Plugin) (err error) {
	for _, plugin := range plugins {
		if closer, ok := plugin.(io.Closer); ok {
			err = errors.Join(err, closer.Close())
		}
	}
	return err
}

// described is a plugin together with what it says of itself.
type described struct {
	volume.Plugin
	info volume.Info
}

func describe(ctx context.Context, plugin volume.Plugin) (described, error) {
	info, err := plugin.Info(ctx)
	if err != nil {
		return described{}, fmt.Errorf("plugin %s: %w", plugin.Name(), err)
	}
	if len(info.AccessModes) == 0 {
		info.AccessModes = []volume.AccessMode{volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly}
	}
	return described{plugin, info}, nil
}

// describe looks up a plugin that must have the given abilities.
func (s *setup) describe(ctx context.Context, name string, abilities ...volume.Capability) (described, error) {
	plugin, err := s.plugin(name)
	if err != nil {
		return described{}, err
	}
	p, err := describe(ctx, plugin)
	if err != nil {
		return p, err
	}
	return p, p.require(abilities...)
}

func (p described) can(ability volume.Capability) bool {
	return slices.Contains(volume.Capabilities(p.Plugin, p.info), ability)
}

func (p described) require(abilities ...volume.Capability) error {
	for _, ability := range abilities {
		if !p.can(ability) {
			return volume.Errorf(volume.ErrUnsupported, "plugin %s lacks the ability %q: `berth plugins` shows what each can do", p.Name(), ability)
		}
	}
	return nil
}

func implements[T any](plugin volume.Plugin) bool {
	_, ok := plugin.(T)
	return ok
}
