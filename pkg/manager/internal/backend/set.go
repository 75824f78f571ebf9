package backend

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Class is a named set of defaults for one plugin's volumes.
type Class struct {
	Plugin string
	Size   int64
	Options
}

// Set is one configuration of plugins and classes. It never changes, so a call
// works with the one that it began under.
type Set struct {
	Plugins      []*Plugin
	Classes      map[string]Class
	DefaultClass string
}

// Plugin returns the named plugin.
func (s *Set) Plugin(name string) (*Plugin, error) {
	if i := slices.IndexFunc(s.Plugins, func(p *Plugin) bool { return p.Name == name }); i >= 0 {
		return s.Plugins[i], nil
	}
	var names []string
	for _, p := range s.Plugins {
		names = append(names, p.Name)
	}
	return nil, volume.Errorf(ErrNotConfigured, "no plugin named %q is configured: there is %s", name, errs.List(names))
}

// ErrNotConfigured matches the error for an unknown plugin.
var ErrNotConfigured = volume.Errorf(volume.ErrInvalid, "no such plugin")

// Describe looks up a plugin that must have the given abilities.
func (s *Set) Describe(ctx context.Context, name string, needs ...volume.Capability) (Described, error) {
	p, err := s.Plugin(name)
	if err != nil {
		return Described{}, err
	}
	return p.Describe(ctx, needs...)
}

// Check refuses a set whose names or classes are wrong.
func (s *Set) Check() error {
	if len(s.Plugins) == 0 {
		return volume.Errorf(volume.ErrInvalid, "at least one plugin is required")
	}
	for _, p := range s.Plugins {
		if err := volume.CheckName("plugin", p.Name); err != nil {
			return err
		} else if first, _ := s.Plugin(p.Name); first != p {
			return volume.Errorf(volume.ErrInvalid, "two plugins are named %s: rename one", p.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Classes)) {
		if err := volume.CheckName("class", name); err != nil {
			return err
		}
		_, pluginErr := s.Plugin(s.Classes[name].Plugin)
		if _, err := s.Class(name); cmp.Or(pluginErr, err) != nil {
			return fmt.Errorf("class %s: %w", name, cmp.Or(pluginErr, err))
		}
	}
	if _, err := s.Class(s.DefaultClass); s.DefaultClass != "" && err != nil {
		return fmt.Errorf("the default class: %w", err)
	}
	return nil
}

// Selected returns the named plugin, or all of them if name is empty.
func (s *Set) Selected(name string) ([]*Plugin, error) {
	if name == "" {
		return s.Plugins, nil
	}
	p, err := s.Plugin(name)
	if err != nil {
		return nil, volume.Errorf(volume.ErrNotFound, "%v", err)
	}
	return []*Plugin{p}, nil
}

// Class returns the named class, normalized.
func (s *Set) Class(name string) (class Class, err error) {
	class, ok := s.Classes[name]
	if !ok {
		return class, volume.Errorf(volume.ErrInvalid, "no class named %q is configured: there is %s", name, errs.List(slices.Sorted(maps.Keys(s.Classes))))
	}
	class.Options, err = class.Normalized()
	return class, err
}

// ClassFor returns the class that a request names or falls back on. A request
// that names only a plugin gets that plugin's own defaults.
func (s *Set) ClassFor(name, plugin string) (string, Class, error) {
	if name == "" && plugin == "" {
		name = s.DefaultClass
	}
	if name == "" {
		return "", Class{Plugin: cmp.Or(plugin, s.Plugins[0].Name)}, nil
	}
	class, err := s.Class(name)
	if err == nil && plugin != "" && plugin != class.Plugin {
		err = volume.Errorf(volume.ErrInvalid, "class %s belongs to plugin %s, not %s: name only one of the two", name, class.Plugin, plugin)
	}
	return name, class, err
}
