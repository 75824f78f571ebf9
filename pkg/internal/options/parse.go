package options

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Parse reads a volume's options, which are the flags of `berth create`.
// The declared parameters may be given bare, as other drivers take them.
func Parse(given map[string]string, declared ...string) (manager.ProvisionRequest, error) {
	reader := optionReader{declared: declared, seen: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if err := reader.read(name, given[name]); err != nil {
			return manager.ProvisionRequest{}, volume.Errorf(volume.ErrInvalid, "option %.40q: %w", name, err)
		}
	}
	return reader.request, nil
}

type optionReader struct {
	request  manager.ProvisionRequest
	declared []string
	// seen has the spelling under which each option was given.
	seen map[string]string
}

func (r *optionReader) read(name, value string) error {
	prefix, key, keyed := strings.Cut(name, ".")
	option, known := findOption(prefix)
	if !known || keyed && (key == "" || option.Kind != Pairs && option.Kind != Keyed) {
		return r.readParameter(name, value)
	}
	id := option.Name + "." + key
	if option.Kind == Keyed {
		id = fold(id)
	}
	other, twice := r.seen[id]
	r.seen[id] = name
	switch {
	case twice && option.Kind != List && option.Kind != Words:
		return errors.New("it is also given as " + other + ": keep one")
	case keyed:
		return option.Set(&r.request, key, value)
	case value == "" && option.Kind == Single: // as from an unset variable
		return errors.New("it is empty: give it a value, or leave it out")
	}
	return option.SetWhole(&r.request, value)
}

// readParameter takes a name that is no option. It must be declared, for a
// plugin that takes any parameter would let a misspelt option pass.
func (r *optionReader) readParameter(name, value string) error {
	if i := slices.IndexFunc(r.declared, func(declared string) bool { return fold(declared) == fold(name) }); i >= 0 {
		return Named("param").Set(&r.request, r.declared[i], value)
	}
	var names []string
	for _, option := range All {
		switch {
		case option.Kind == Pairs:
			names = append(names, option.Name+".KEY")
		case option.Name != "":
			names = append(names, option.Name)
		}
	}
	return errors.New("there is no such option: use " + strings.Join(append(names, r.declared...), ", "))
}

func findOption(name string) (Option, bool) {
	for _, option := range All {
		if name := fold(name); name != "" && (name == fold(option.Name) || name == fold(option.Alias)) {
			return option, true
		}
	}
	return Option{}, false
}

var separators = strings.NewReplacer("-", "", "_", "")

// fold makes sub-path, sub_path and subPath one name.
func fold(name string) string { return separators.Replace(strings.ToLower(name)) }
