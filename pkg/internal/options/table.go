package options

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/berth-volumes/berth/pkg/internal/fileperm"
	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

// All is the table of a volume's options. An entry here is a flag of create and
// import, a key of a class and an option of the container engines.
var All = []Option{
	{
		Name: "size", Key: "size", Usage: "`SIZE`, such as 512Mi or 10Gi (default the source's or the class's)",
		set: field(bytesize.Parse, func(r *request) *int64 { return &r.Size }),
	},
	{
		Name: "class", Usage: "take the plugin and defaults from `CLASS`",
		set: field(verbatim, func(r *request) *string { return &r.Class }),
	},
	{
		Name: "plugin", Key: "plugin", Usage: "use `PLUGIN`",
		set: field(verbatim, func(r *request) *string { return &r.Plugin }),
	},
	{
		Name: "param", Key: "parameters", Kind: Pairs, Usage: "pass `KEY=VALUE` to the plugin (repeatable)",
		set: func(r *request, key, text string) error { return AddPair(&r.Parameters, key, text) },
	},
	{
		Name: "fs", Key: "fs", Alias: "fstype", Usage: "filesystem `TYPE`: ext4, xfs or btrfs",
		set: field(verbatim, func(r *request) *string { return &r.FS }),
	},
	{
		Name: "block", Key: "block", Kind: Switch, Usage: "a raw block device, with no filesystem",
		set: field(parseSwitch, func(r *request) *bool { return &r.Block }),
	},
	{
		Name: "access", Key: "access", Usage: "access `MODE`, such as single-node-writer, RWOP or ROX",
		set: field(volume.ParseAccessMode, func(r *request) *volume.AccessMode { return &r.Access }),
	},
	{
		Name: "mount-option", Key: "mountOptions", Alias: "mount-options", Kind: List, Usage: "mount with `OPTION` (repeatable)",
		set: item(func(r *request) *[]string { return (*[]string)(&r.MountOptions) }),
	},
	{
		Name: "mkfs-option", Key: "mkfsOptions", Alias: "mkfs-options", Kind: Words, Usage: "pass `ARGS` to mkfs, split at spaces (repeatable)",
		set: item(func(r *request) *[]string { return &r.MkfsOptions }),
	},
	{
		Name: "sub-path", Key: "subPath", Usage: "mount the directory `PATH` inside the volume, made if missing",
		set: field(verbatim, func(r *request) *string { return &r.SubPath }),
	},
	{
		Name: "owner", Key: "owner", Usage: "give the mounted directory or device to `UID:GID`",
		set: field(parseOwner, func(r *request) **volume.Owner { return &r.Owner }),
	},
	{
		Name: "mode", Key: "mode", Usage: "set its permissions to `MODE`, in octal",
		set: field(parseMode, func(r *request) **uint32 { return &r.Mode }),
	},
	{
		Name: "secret", Key: "secrets", Kind: Keyed, Usage: "use the stored secret `[PURPOSE=]NAME` (repeatable)",
		set: func(r *request, purpose, ref string) error { return secretref.Set(&r.Secrets, purpose, ref) },
	},
	{
		Name: "from-snapshot", NewOnly: true, Usage: "start with the contents of `SNAPSHOT`",
		set: field(verbatim, func(r *request) *string { return &r.FromSnapshot }),
	},
	{
		Name: "clone", NewOnly: true, Usage: "start with the contents of `VOLUME`",
		set: field(verbatim, func(r *request) *string { return &r.Clone }),
	},
	{
		Key: "adopt", Kind: Switch,
		set: field(parseSwitch, func(r *request) *bool { return &r.Adopt }),
	},
}

// field returns a setter that parses a value into one field of the request.
func field[T any](parse func(string) (T, error), of func(*request) *T) setter {
	return func(r *request, _, text string) (err error) {
		*of(r), err = parse(text)
		return err
	}
}

// item returns a setter that adds a value to one list of the request.
func item(of func(*request) *[]string) setter {
	return func(r *request, _, text string) error {
		*of(r) = append(*of(r), text)
		return nil
	}
}

// AddPair adds a key to a map, which it makes if needed. It refuses a second,
// different value for the key.
func AddPair(to *map[string]string, key, value string) error {
	if key == "" {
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
}

func verbatim(text string) (string, error) { return text, nil }

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("write true or false")
	}
	return on, nil
}

func parseOwner(text string) (*volume.Owner, error) {
	uid, gid, err := fileperm.ParseOwner(text)
	return &volume.Owner{UID: uid, GID: gid}, err
}

func parseMode(text string) (*uint32, error) {
	mode, err := fileperm.ParseMode(text)
	return &mode, err
}
