package config

import (
	"encoding"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/cli/internal/yamlfile"
)

// This file walks the containers, and leaves single values to the YAML library.
// The library's strict mode cannot do both: it refuses a lone value for a list,
// silently drops a key named null, and cuts 1.5 down to 1. Its errors name Go
// types and not the keys to use, and they quote values, which may be secrets.

// section is one value of the file, with the keys that lead to it.
type section struct {
	node *yaml.Node
	path string
	// key is the last of those keys, and line is where it stands.
	key  string
	line int
}

func (s section) errorf(format string, args ...any) error {
	where := fmt.Sprintf("line %d", s.line)
	if s.path != "" {
		where += ": " + s.path
	}
	return fmt.Errorf("%s: %w", where, fmt.Errorf(format, args...))
}

func (s section) child(key string, line int, node *yaml.Node) section {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return section{node: node, path: strings.Trim(s.path+"."+key, "."), key: key, line: line}
}

// entries returns a mapping's values in order, then those that << merges in.
func (s section) entries() ([]section, error) {
	if yamlfile.IsNull(s.node) {
		return nil, nil
	}
	if s.node.Kind != yaml.MappingNode {
		return nil, s.errorf("expected keys and values, written as KEY: VALUE with a space after the colon")
	}
	var entries, merged []section
	lines := map[string]int{}
	for pair := range slices.Chunk(s.node.Content, 2) {
		key := s.child("", pair[0].Line, pair[0])
		if key.node.ShortTag() == "!!merge" {
			for _, source := range s.child("", key.line, pair[1]).items() {
				more, err := source.entries()
				if err != nil {
					return nil, err
				}
				merged = append(merged, more...)
			}
			continue
		}
		entry := s.child(key.node.Value, key.line, pair[1])
		if line, twice := lines[entry.key]; twice {
			return nil, entry.errorf("already set on line %d: keep one of the two", line)
		}
		entries, lines[entry.key] = append(entries, entry), entry.line
	}
	for _, entry := range merged {
		if _, set := lines[entry.key]; !set {
			entries, lines[entry.key] = append(entries, entry), entry.line
		}
	}
	return entries, nil
}

// items returns a list's values. A lone value is a list of one.
func (s section) items() []section {
	if s.node.Kind != yaml.SequenceNode {
		return []section{s}
	}
	var items []section
	for _, node := range s.node.Content {
		items = append(items, s.child("", node.Line, node))
	}
	return items
}

// decode fills in out, which must be addressable. Unknown keys are errors.
func (s section) decode(out reflect.Value) error {
	if yamlfile.IsNull(s.node) {
		return nil
	}
	switch target := out.Addr().Interface().(type) {
	case *section:
		*target = s
		return nil
	case yaml.Unmarshaler:
		return s.wrap(target.UnmarshalYAML(s.node))
	case encoding.TextUnmarshaler:
		if s.node.Kind != yaml.ScalarNode {
			return s.errorf("expected a single value")
		}
		return s.wrap(target.UnmarshalText([]byte(s.node.Value)))
	}
	switch out.Kind() {
	case reflect.Pointer:
		out.Set(reflect.New(out.Type().Elem()))
		return s.decode(out.Elem())
	case reflect.Struct:
		return s.decodeFields(fieldsOf(out))
	case reflect.Map:
		return s.decodeMap(out)
	case reflect.Slice:
		items := s.items()
		out.Set(reflect.MakeSlice(out.Type(), len(items), len(items)))
		for i, item := range items {
			if err := item.decode(out.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}
	return s.decodeValue(out)
}

func (s section) wrap(err error) error {
	if err == nil {
		return nil
	}
	return s.errorf("%w", err)
}

// fieldsOf returns a struct's fields by key, under the YAML library's rules.
func fieldsOf(out reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range out.Fields() {
		key, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case strings.Contains(options, "inline") && value.Kind() == reflect.Struct:
			maps.Copy(fields, fieldsOf(value))
		case key == "-" || !field.IsExported():
		case key == "":
			fields[strings.ToLower(field.Name)] = value
		default:
			fields[key] = value
		}
	}
	return fields
}

func (s section) decodeFields(fields map[string]reflect.Value) error {
	return eachKnown(s, fields, section.decode)
}

// eachKnown visits a mapping's values, and refuses a key that is not among fields.
func eachKnown[T any](s section, fields map[string]T, visit func(section, T) error) error {
	entries, err := s.entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		field, known := fields[entry.key]
		if !known {
			s.line = entry.line
			return s.errorf("unknown key %.40q: use %s", entry.key, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if err := visit(entry, field); err != nil {
			return err
		}
	}
	return nil
}

func (s section) decodeMap(out reflect.Value) error {
	entries, err := s.entries()
	if err != nil {
		return err
	}
	out.Set(reflect.MakeMap(out.Type()))
	for _, entry := range entries {
		key, value := reflect.New(out.Type().Key()).Elem(), reflect.New(out.Type().Elem()).Elem()
		if err := entry.child("", entry.line, &yaml.Node{Kind: yaml.ScalarNode, Value: entry.key}).decodeValue(key); err != nil {
			return err
		}
		if err := entry.decode(value); err != nil {
			return err
		}
		out.SetMapIndex(key, value)
	}
	return nil
}

func (s section) decodeValue(out reflect.Value) error {
	whole := out.CanInt() || out.CanUint()
	truncated := whole && s.node.ShortTag() == "!!float"
	if !truncated && s.node.Decode(out.Addr().Interface()) == nil {
		return nil
	}
	switch {
	case out.Type() == reflect.TypeFor[time.Duration]():
		return s.errorf("expected a duration, such as 30s or 5m")
	case whole:
		return s.errorf("expected a whole number, without quotes")
	case out.Kind() == reflect.Bool:
		return s.errorf("expected true or false, without quotes")
	}
	return s.errorf("expected a single value")
}
