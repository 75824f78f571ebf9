package config

import (
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/cli/internal/yamlfile"
	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
)

// readClass reads the options that a class can give.
func readClass(s section) (manager.Class, error) {
	var r manager.ProvisionRequest
	err := readOptions(s, "", &r)
	if err == nil && (r.SnapshotEvery == 0) != (r.SnapshotKeep == 0) {
		err = s.errorf("snapshots needs both every and keep, as in {every: 1h, keep: 24}")
	}
	return manager.Class{Plugin: r.Plugin, Size: r.Size, Options: r.Options}, err
}

// readOptions reads the options whose keys begin with prefix.
func readOptions(s section, prefix string, r *manager.ProvisionRequest) error {
	byKey := map[string]options.Option{}
	for _, option := range options.All {
		if rest, under := strings.CutPrefix(option.Key, prefix); under && rest != "" {
			key, _, _ := strings.Cut(rest, ".")
			byKey[key] = option
		}
	}
	return eachKnown(s, byKey, func(value section, option options.Option) error {
		switch key := prefix + value.key; {
		case yamlfile.IsNull(value.node) && option.Policy: // as from a template's unset variable
			return value.errorf("it is empty, which would turn it off: give it a value, or remove the key")
		case yamlfile.IsNull(value.node):
			return nil
		case key != option.Key:
			return readOptions(value, key+".", r)
		}
		return readOption(value, option, r)
	})
}

// readOption hands values on as they are written, for YAML would take a mode of
// 700 for decimal.
func readOption(s section, option options.Option, r *manager.ProvisionRequest) error {
	values := []section{s}
	switch option.Kind {
	case options.Switch:
		var on bool
		if err := s.decode(reflect.ValueOf(&on).Elem()); err != nil {
			return err
		}
		return s.wrap(option.Set(r, "", strconv.FormatBool(on)))
	case options.List, options.Words:
		values = s.items()
	case options.Pairs, options.Keyed:
		return readPairs(s, option, r)
	case options.Single:
	}
	for _, value := range values {
		text, err := value.text()
		if err != nil {
			return err
		}
		if len(values) == 1 { // as on a command line: "-m 0"
			err = option.SetArgument(r, text)
		} else {
			err = option.Set(r, "", text)
		}
		if err != nil {
			return value.wrap(err)
		}
	}
	return nil
}

func readPairs(s section, option options.Option, r *manager.ProvisionRequest) error {
	entries, err := s.entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		text, err := entry.text()
		if err != nil {
			return err
		}
		if text == "" && option.Kind == options.Keyed {
			continue
		}
		if err := option.Set(r, entry.key, text); err != nil {
			return entry.wrap(err)
		}
	}
	return nil
}

// text returns a single value as it is written, and a null as "".
func (s section) text() (text string, err error) {
	if s.node.Kind != yaml.ScalarNode || s.node.Decode(&text) != nil {
		return "", s.errorf("expected a single value")
	}
	return text, nil
}
