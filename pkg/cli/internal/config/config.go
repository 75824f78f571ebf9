// Package config reads the configuration file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/cli/internal/agent"
	"github.com/berth-volumes/berth/pkg/cli/internal/yamlfile"
	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/secretdir"
)

// DefaultPath is the file that is read, if it exists, when none is named.
const DefaultPath = "/etc/berth/config.yaml"

const maxSize = 1 << 20

// Type is a kind of plugin, or a layer, that the file may name.
type Type struct {
	Name string
	// Settings is the struct that its keys are decoded into.
	Settings reflect.Type
}

// Plugin is one configured plugin.
type Plugin struct {
	Name string
	Type string
	// Settings is a value of its type's [Type.Settings].
	Settings any
}

// File is what the configuration says, checked and with defaults filled in.
type File struct {
	Node    string
	Secrets secretdir.Dir
	// Plugins are the file's, in order, and then the one that needs no file.
	Plugins []Plugin
	// Layers has a value of each layer's [Type.Settings], by name.
	Layers       map[string]any
	Classes      map[string]manager.Class
	DefaultClass string
	Serve        agent.Serve
	// Etcd is nil on a single node.
	Etcd *cluster.Config
}

// Load reads the file at path, which is absolute, or empty for [DefaultPath].
// The first type is always available as a plugin of its own name, unless the
// file gives that name to another.
func Load(path string, types []Type, layers ...Type) (*File, error) {
	name := cmp.Or(path, DefaultPath)
	var text io.Reader = strings.NewReader("")
	if opened, err := os.Open(name); err == nil {
		defer opened.Close()
		text = opened
	} else if _, linkErr := os.Lstat(name); path != "" || !errors.Is(linkErr, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the configuration: %w", err)
	}
	file, err := read(text, filepath.Dir(name), types, layers...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return file, nil
}

func read(r io.Reader, dir string, types []Type, layers ...Type) (*File, error) {
	documents, err := yamlfile.Read(r, maxSize)
	if err != nil {
		return nil, err
	}
	if len(documents) > 1 {
		return nil, fmt.Errorf("line %d: a second document starts here: remove the --- above it", documents[1].Line)
	}
	empty := section{node: &yaml.Node{Kind: yaml.ScalarNode}}
	top := struct {
		Node         string
		Secrets      struct{ Dir string }
		Plugins      section
		Layers       section
		Classes      section
		DefaultClass section `yaml:"defaultClass"`
		Serve        agent.Serve
		Cluster      struct{ Etcd *cluster.Config }
	}{Plugins: empty, Layers: empty, Classes: empty, DefaultClass: empty}
	for _, document := range documents {
		if err := (section{node: document, line: document.Line}).decode(reflect.ValueOf(&top).Elem()); err != nil {
			return nil, err
		}
	}

	top.Secrets.Dir = cmp.Or(top.Secrets.Dir, "secrets")
	tcp := &top.Serve.TCP
	paths := []*string{&top.Secrets.Dir, &top.Serve.Docker, &top.Serve.CSI, &tcp.Cert, &tcp.Key, &tcp.TokenFile, &tcp.ClientCA}
	if etcd := top.Cluster.Etcd; etcd != nil {
		paths = append(paths, &etcd.CAFile, &etcd.CertFile, &etcd.KeyFile)
	}
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
	}
	file := &File{Node: top.Node, Secrets: secretdir.Dir(top.Secrets.Dir), Serve: top.Serve, Etcd: top.Cluster.Etcd}
	if err := cmp.Or(file.readPlugins(top.Plugins, types), file.readLayers(top.Layers, layers)); err != nil {
		return nil, err
	}
	if err := file.readClasses(top.Classes, top.DefaultClass); err != nil {
		return nil, err
	}
	return file, file.Serve.Check()
}

func (f *File) readPlugins(plugins section, types []Type) error {
	entries, err := plugins.entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		plugin, err := readPlugin(entry, types)
		if err != nil {
			return err
		}
		f.Plugins = append(f.Plugins, plugin)
	}
	if first := types[0]; !slices.Contains(f.PluginNames(), first.Name) {
		f.Plugins = append(f.Plugins, Plugin{Name: first.Name, Type: first.Name, Settings: reflect.Zero(first.Settings).Interface()})
	}
	return nil
}

func readPlugin(s section, types []Type) (Plugin, error) {
	plugin := Plugin{Name: s.key, Type: s.key} // one named for its type need not repeat it
	if err := volume.CheckName("plugin", plugin.Name); err != nil {
		return plugin, s.wrap(err)
	}
	entries, err := s.entries()
	if err != nil {
		return plugin, err
	}
	typeField, problem := reflect.ValueOf(&plugin.Type).Elem(), "it has no type"
	if i := slices.IndexFunc(entries, func(entry section) bool { return entry.key == "type" }); i >= 0 {
		if err := entries[i].decode(typeField); err != nil {
			return plugin, err
		}
		s.line, problem = entries[i].line, fmt.Sprintf("unknown type %.40q", plugin.Type)
	}
	var names []string
	for _, known := range types {
		if names = append(names, known.Name); known.Name == plugin.Type {
			settings := reflect.New(known.Settings).Elem()
			fields := fieldsOf(settings)
			fields["type"] = typeField
			err := s.decodeFields(fields)
			plugin.Settings = settings.Interface()
			return plugin, err
		}
	}
	return plugin, s.errorf("%s: set type to one of %s", problem, strings.Join(names, ", "))
}

// PluginNames returns the names of f.Plugins.
func (f *File) PluginNames() []string {
	var names []string
	for _, plugin := range f.Plugins {
		names = append(names, plugin.Name)
	}
	return names
}

func (f *File) readClasses(classes, defaultClass section) error {
	entries, err := classes.entries()
	if err != nil {
		return err
	}
	f.Classes = map[string]manager.Class{}
	for _, entry := range entries {
		if err := volume.CheckName("class", entry.key); err != nil {
			return entry.wrap(err)
		}
		c, err := readClass(entry)
		if err != nil {
			return err
		}
		if names := f.PluginNames(); !slices.Contains(names, c.Plugin) {
			return entry.errorf("set plugin to one of %s", strings.Join(names, ", "))
		}
		f.Classes[entry.key] = c
	}
	if err := defaultClass.decode(reflect.ValueOf(&f.DefaultClass).Elem()); err != nil {
		return err
	}
	if _, known := f.Classes[f.DefaultClass]; !known && f.DefaultClass != "" {
		return defaultClass.errorf("there is no class %.40q: define it under classes", f.DefaultClass)
	}
	return nil
}
