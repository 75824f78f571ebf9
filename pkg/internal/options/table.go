package options

import (
	"strconv"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

// All is the table of a volume's options. An entry here is a flag of create and
// import, a key of a class and an option of the container engines.
var All = []Option{
	{
		Name: "size", Key: "size", Usage: "`SIZE`, such as 512Mi or 10Gi (default the source's or the class's)",
		field: single(bytesize.Parse, formatSize, func(r *request) *int64 { return &r.Size }),
	},
	{
		Name: "class", Usage: "take the plugin and defaults from `CLASS`",
		field: text(func(r *request) *string { return &r.Class }),
	},
	{
		Name: "plugin", Key: "plugin", Usage: "use `PLUGIN`",
		field: text(func(r *request) *string { return &r.Plugin }),
	},
	{
		Name: "param", Key: "parameters", Kind: Pairs, Usage: "pass `KEY=VALUE` to the plugin (repeatable)",
		field: pairs(func(r *request) *map[string]string { return &r.Parameters }),
	},
	{
		Name: "fs", Key: "fs", Alias: "fstype", Usage: "filesystem `TYPE`: ext4, xfs or btrfs",
		field: text(func(r *request) *string { return &r.FS }),
	},
	{
		Name: "block", Key: "block", Kind: Switch, Usage: "a raw block device, with no filesystem",
		field: single(parseSwitch, strconv.FormatBool, func(r *request) *bool { return &r.Block }),
	},
	{
		Name: "access", Key: "access", Usage: "access `MODE`, such as single-node-writer, RWOP or ROX",
		field: single(volume.ParseAccessMode, formatAccess, func(r *request) *volume.AccessMode { return &r.Access }),
	},
	{
		Name: "mount-option", Key: "mountOptions", Alias: "mount-options", Kind: List, Usage: "mount with `OPTION` (repeatable)",
		field: list(func(r *request) *[]string { return (*[]string)(&r.MountOptions) }),
	},
	{
		Name: "mkfs-option", Key: "mkfsOptions", Alias: "mkfs-options", Kind: Words, Usage: "pass `ARGS` to mkfs, split at spaces (repeatable)",
		field: list(func(r *request) *[]string { return &r.MkfsOptions }),
	},
	{
		Name: "sub-path", Key: "subPath", Usage: "mount the directory `PATH` inside the volume, made if missing",
		field: text(func(r *request) *string { return &r.SubPath }),
	},
	{
		Name: "owner", Key: "owner", Usage: "give the mounted directory or device to `UID:GID`",
		field: single(parseOwner, formatOwner, func(r *request) **volume.Owner { return &r.Owner }),
	},
	{
		Name: "mode", Key: "mode", Usage: "set its permissions to `MODE`, in octal",
		field: single(parseMode, formatMode, func(r *request) **uint32 { return &r.Mode }),
	},
	{
		Name: "secret", Key: "secrets", Kind: Keyed, Usage: "use the stored secret `[PURPOSE=]NAME` (repeatable)",
		field: secrets,
	},
	{
		Name: "encrypt", Key: "encrypt", Usage: "encrypt with LUKS, under the entry passphrase of the stored secret `SECRET`",
		field: single(parseEncrypt, formatEncrypt, func(r *request) *volume.LayerSpec { return &r.Layer }),
	},
	{
		Name: "label", Key: "labels", Alias: "labels", Kind: Pairs, Usage: "note `KEY=VALUE` on the volume (repeatable)",
		field: pairs(func(r *request) *map[string]string { return &r.Labels }),
	},
	{
		Name: "protect", Key: "protect", Kind: Switch, Policy: true, Usage: "refuse to delete, forget, wipe or roll back the volume",
		field: single(parseSwitch, strconv.FormatBool, func(r *request) *bool { return &r.Protect }),
	},
	{
		Name: "reclaim", Key: "reclaim", Policy: true, Usage: "`WHAT` an engine's or an orchestrator's remove does: retain or delete",
		field: single(parseReclaim, func(bool) string { return "retain" }, func(r *request) *bool { return &r.Retain }),
	},
	{
		Name: "keep-deleted", Key: "keepDeleted", Policy: true, Usage: "after a delete, keep the data for `DURATION`, such as 72h",
		field: duration(func(r *request) *time.Duration { return &r.KeepDeleted }),
	},
	{
		Name: "snapshot-every", Key: "snapshots.every", Policy: true, Usage: "have the agent take a snapshot each `DURATION`, such as 1h",
		field: duration(func(r *request) *time.Duration { return &r.SnapshotEvery }),
	},
	{
		Name: "snapshot-keep", Key: "snapshots.keep", Policy: true, Usage: "keep the newest `N` of the agent's snapshots",
		field: single(parseCount, strconv.Itoa, func(r *request) *int { return &r.SnapshotKeep }),
	},
	{
		Name: "failover", Key: "failover", Policy: true, Usage: "let a mount fence a holder that has been silent for `DURATION`, such as 60s",
		field: duration(func(r *request) *time.Duration { return &r.Failover }),
	},
	{
		Name: "from-snapshot", NewOnly: true, Usage: "start with the contents of `SNAPSHOT`",
		field: text(func(r *request) *string { return &r.FromSnapshot }),
	},
	{
		Name: "clone", NewOnly: true, Usage: "start with the contents of `VOLUME`",
		field: text(func(r *request) *string { return &r.Clone }),
	},
	{
		Key: "adopt", Kind: Switch,
		field: single(parseSwitch, strconv.FormatBool, func(r *request) *bool { return &r.Adopt }),
	},
}
