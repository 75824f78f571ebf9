package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
)

// operands checks the arguments against the words that follow the command's
// name in its Use, such as "create VOLUME NAME" or "unmount [NAME]".
func operands(cmd *cobra.Command, args []string) error {
	var names []string
	for _, word := range strings.Fields(cmd.Use)[1:] {
		if strings.HasPrefix(word, "-") {
			break
		}
		names = append(names, word)
	}
	switch {
	case len(args) > len(names):
		return fmt.Errorf("unexpected argument %.40q", args[len(names)])
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		return fmt.Errorf("missing %s", names[len(args)])
	}
	for i, arg := range args {
		if arg == "" { // an unset shell variable must not come to mean "all"
			return fmt.Errorf("%s is empty", strings.Trim(names[i], "[]"))
		}
	}
	return nil
}

// refuseEmpty fails for a text flag that was given no text, as by an unset shell
// variable. Taken for absent, --clone would make a blank volume, and --name
// would release every claim.
func refuseEmpty(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
}

// optional returns the argument that may have been left out.
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func require(cmd *cobra.Command, flag string) {
	cobra.CheckErr(cmd.MarkFlagRequired(flag))
}

// parsedFlag adds a flag whose text goes through parse.
func parsedFlag[T any](flags *pflag.FlagSet, to *T, parse func(string) (T, error), name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		*to, err = parse(text)
		return err
	})
}

// pointer adapts a parser for a field that is nil unless set.
func pointer[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	}
}

// absolute resolves a path here, for an agent has another working directory.
func absolute(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	return filepath.Abs(path)
}

func pathFlag(flags *pflag.FlagSet, to *string, name, usage string) {
	parsedFlag(flags, to, absolute, name, usage)
}

// pairsFlag adds a flag that takes one KEY=VALUE each time. Commas are text.
func pairsFlag(flags *pflag.FlagSet, to *map[string]string, name, usage string) {
	flags.Func(name, usage, func(text string) error { return addPair(to, text) })
}

func addPair(to *map[string]string, text string) error {
	key, value, isPair := strings.Cut(text, "=")
	if !isPair {
		return errors.New("write it as KEY=VALUE")
	}
	return options.AddPair(to, key, value)
}

// optionFlag is one of a volume's options, as a flag that reads into a request.
type optionFlag struct {
	option  options.Option
	request *manager.ProvisionRequest
	text    string
}

func (f *optionFlag) String() string { return f.text }

func (f *optionFlag) Set(text string) error {
	f.text = text
	return f.option.SetArgument(f.request, text)
}

// Type tells the help and [refuseEmpty] what the flag takes.
func (f *optionFlag) Type() string {
	return map[options.Kind]string{options.Single: "string", options.Switch: "boolfunc"}[f.option.Kind]
}

// optionFlags adds a flag for each option of the table that is wanted.
func optionFlags(flags *pflag.FlagSet, to *manager.ProvisionRequest, wanted func(options.Option) bool) {
	for _, option := range options.All {
		if option.Name == "" || !wanted(option) {
			continue
		}
		flag := flags.VarPF(&optionFlag{option: option, request: to}, option.Name, "", option.Usage)
		if option.Kind == options.Switch {
			flag.NoOptDefVal = "true"
		}
	}
}

// named wants the options that have these names.
func named(names ...string) func(options.Option) bool {
	return func(option options.Option) bool { return slices.Contains(names, option.Name) }
}
