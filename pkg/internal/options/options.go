// Package options reads a volume's options from text. [All] lists them once, and
// each front door only maps its own syntax onto their kinds. No error quotes a
// value that may be a secret.
package options

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
)

// Option is one thing that can be said about a volume.
type Option struct {
	// Name is the flag and the engines' option. It is empty if only a class can
	// give the option.
	Name string
	// Alias is another name that the engines may use.
	Alias string
	// Key is the key in a class. It is empty if no class can give the option. A dot
	// leads into a nested key.
	Key  string
	Kind Kind
	// NewOnly says that the option has no meaning for an import.
	NewOnly bool
	// Policy says that the option sets a part of [manager.Policy].
	Policy bool
	// Usage is the flag's help, with the value's name in backquotes.
	Usage string

	field
}

// Kind is the shape of an option's value.
type Kind int

// The kinds of option.
const (
	// Single is one value.
	Single Kind = iota
	// Switch is true or false.
	Switch
	// List is values that one text separates with commas.
	List
	// Words is values that one text separates with spaces.
	Words
	// Pairs is values that each have a key.
	Pairs
	// Keyed is as Pairs, and a value without a key stands for every key.
	Keyed
)

type request = manager.ProvisionRequest

// Named returns the option of that [Option.Name]. It panics if there is none.
func Named(name string) Option {
	return All[slices.IndexFunc(All, func(o Option) bool { return o.Name == name })]
}

// Set gives the option one value, or adds one to its list. The key is empty
// unless the kind is Pairs or Keyed.
func (o Option) Set(r *manager.ProvisionRequest, key, value string) error {
	return o.set(r, key, value)
}

// SetArgument takes the text of one use of a flag, in which commas are text.
func (o Option) SetArgument(r *manager.ProvisionRequest, text string) error {
	key, value, isPair := strings.Cut(text, "=")
	switch {
	case o.Kind == Words:
		return o.setEach(r, strings.Fields(text))
	case isPair && (o.Kind == Pairs || o.Kind == Keyed):
		return o.set(r, key, value)
	}
	return o.set(r, "", text)
}

// SetWhole takes one text for all of the option's values, as from a source
// that cannot repeat an option. An empty Switch is true.
func (o Option) SetWhole(r *manager.ProvisionRequest, text string) error {
	switch o.Kind {
	case Switch:
		text = cmp.Or(text, "true")
	case List:
		return o.setEach(r, SplitList(text))
	case Words:
		return o.setEach(r, strings.Fields(text))
	case Pairs:
		for pair := range strings.SplitSeq(text, ",") {
			key, value, isPair := strings.Cut(pair, "=")
			if !isPair || key == "" {
				return errors.New("write " + o.Name + "=KEY=VALUE, or " + o.Name + ".KEY=VALUE for a value with a comma")
			}
			if err := o.set(r, key, value); err != nil {
				return err
			}
		}
		return nil
	case Single, Keyed:
	}
	return o.set(r, "", text)
}

func (o Option) setEach(r *request, values []string) error {
	for _, value := range values {
		if err := o.set(r, "", value); err != nil {
			return err
		}
	}
	return nil
}

// SplitList splits at commas outside double quotes, as mount does, and leaves
// out the empty parts.
func SplitList(text string) []string {
	var parts []string
	start, quoted := 0, false
	for i, c := range text {
		if c == '"' {
			quoted = !quoted
		} else if c == ',' && !quoted {
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return slices.DeleteFunc(append(parts, text[start:]), func(part string) bool { return part == "" })
}

// Values returns the option's texts in r, as [Option.SetArgument] takes them.
func (o Option) Values(r manager.ProvisionRequest) []string { return o.get(&r) }

// Flags returns the words of a command line that give r's options.
func Flags(r manager.ProvisionRequest) (words []string) {
	for _, option := range All {
		for _, value := range option.get(&r) {
			switch {
			case option.Name == "":
			case option.Kind == Switch:
				words = append(words, "--"+option.Name)
			default:
				words = append(words, "--"+option.Name, value)
			}
		}
	}
	return words
}

// CopyToImport gives an import the options that were read into r.
func CopyToImport(to *manager.ImportRequest, r manager.ProvisionRequest) {
	to.Class, to.Plugin, to.Size, to.Options = r.Class, r.Plugin, r.Size, r.Options
}
