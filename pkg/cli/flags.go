package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-volumes/berth/pkg/internal/fileperm"
	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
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

func sizeFlag(flags *pflag.FlagSet, to *int64, usage string) {
	parsedFlag(flags, to, bytesize.Parse, "size", usage)
}

// pairsFlag adds a flag that takes one KEY=VALUE each time. Commas are text.
func pairsFlag(flags *pflag.FlagSet, to *map[string]string, name, usage string) {
	flags.Func(name, usage, func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return errors.New("write it as KEY=VALUE")
		}
		if old, set := (*to)[key]; set && old != value {
			return fmt.Errorf("%.40q is given twice: keep one", key)
		}
		if *to == nil {
			*to = map[string]string{}
		}
		(*to)[key] = value
		return nil
	})
}

// directoryFlags say which directory of a volume a workload gets, and whose it is.
func directoryFlags(flags *pflag.FlagSet, subPath *string, owner **volume.Owner, mode **uint32) {
	flags.StringVar(subPath, "sub-path", "", "mount the directory `PATH` inside the volume, made if missing")
	parsedFlag(flags, owner, pointer(parseOwner), "owner", "give the mounted directory or device to `UID:GID`")
	parsedFlag(flags, mode, pointer(fileperm.ParseMode), "mode", "set its permissions to `MODE`, in octal")
}

func parseOwner(text string) (volume.Owner, error) {
	uid, gid, err := fileperm.ParseOwner(text)
	return volume.Owner{UID: uid, GID: gid}, err
}

// volumeFlags are those that create and import share.
func volumeFlags(flags *pflag.FlagSet, class, plugin *string, o *manager.Options) {
	flags.StringVar(class, "class", "", "take the plugin and defaults from `CLASS`")
	flags.StringVar(plugin, "plugin", "", "use `PLUGIN`")
	pairsFlag(flags, &o.Parameters, "param", "pass `KEY=VALUE` to the plugin (repeatable)")
	flags.StringVar(&o.FS, "fs", "", "filesystem `TYPE`: ext4, xfs or btrfs")
	flags.BoolVar(&o.Block, "block", false, "a raw block device, with no filesystem")
	parsedFlag(flags, &o.Access, volume.ParseAccessMode, "access", "access `MODE`, such as single-node-writer, RWOP or ROX")
	flags.StringArrayVar((*[]string)(&o.MountOptions), "mount-option", nil, "mount with `OPTION` (repeatable)")
	flags.Func("mkfs-option", "pass `ARGS` to mkfs, split at spaces (repeatable)", func(text string) error {
		o.MkfsOptions = append(o.MkfsOptions, strings.Fields(text)...)
		return nil
	})
	flags.Func("secret", "use the stored secret `[PURPOSE=]NAME` (repeatable)", func(text string) error {
		if purpose, ref, single := strings.Cut(text, "="); single {
			return secretref.Set(&o.Secrets, purpose, ref)
		}
		return secretref.Set(&o.Secrets, "", text)
	})
	directoryFlags(flags, &o.SubPath, &o.Owner, &o.Mode)
}
