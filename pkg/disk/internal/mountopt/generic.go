package mountopt

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// This file sorts the options that mount(8) handles itself, and that no
// filesystem sees.

const (
	ownerImplies = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	userImplies  = ownerImplies | unix.MOUNT_ATTR_NOEXEC
)

// flags are the options that take no value, with their effect on the mount.
// Those with none are for fstab, and are common in lists copied from there.
var flags = map[string]struct{ clear, set int }{
	"ro":            {set: unix.MOUNT_ATTR_RDONLY},
	"rw":            {clear: unix.MOUNT_ATTR_RDONLY},
	"nosuid":        {set: unix.MOUNT_ATTR_NOSUID},
	"suid":          {clear: unix.MOUNT_ATTR_NOSUID},
	"nodev":         {set: unix.MOUNT_ATTR_NODEV},
	"dev":           {clear: unix.MOUNT_ATTR_NODEV},
	"noexec":        {set: unix.MOUNT_ATTR_NOEXEC},
	"exec":          {clear: unix.MOUNT_ATTR_NOEXEC},
	"nodiratime":    {set: unix.MOUNT_ATTR_NODIRATIME},
	"diratime":      {clear: unix.MOUNT_ATTR_NODIRATIME},
	"nosymfollow":   {set: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"symfollow":     {clear: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"noatime":       {clear: unix.MOUNT_ATTR__ATIME, set: unix.MOUNT_ATTR_NOATIME},
	"strictatime":   {clear: unix.MOUNT_ATTR__ATIME, set: unix.MOUNT_ATTR_STRICTATIME},
	"relatime":      {clear: unix.MOUNT_ATTR__ATIME},
	"atime":         {clear: unix.MOUNT_ATTR_NOATIME},
	"nostrictatime": {clear: unix.MOUNT_ATTR_STRICTATIME},
	"user":          {set: userImplies},
	"users":         {set: userImplies},
	"owner":         {set: ownerImplies},
	"group":         {set: ownerImplies},
	"nouser":        {},
	"nousers":       {},
	"noowner":       {},
	"nogroup":       {},
	"norelatime":    {},
	"defaults":      {},
	"auto":          {},
	"noauto":        {},
	"nofail":        {},
	"silent":        {},
	"loud":          {},
	"_netdev":       {},
}

// isIgnored reports whether an option is a note for other programs, or asks
// for what happens anyway.
func isIgnored(param Param) bool {
	switch param.Key {
	case "comment", "helper", "uhelper":
		return true
	case "user": // with a value, it only records who mounted
		return param.HasValue
	}
	return strings.HasPrefix(param.Key, "x-") || strings.HasPrefix(param.Key, "X-")
}

// refusal says why an option cannot be honoured, and is empty if it can.
func refusal(param Param) string {
	const changesTheMount = "would change what is mounted or how it propagates: leave it out"
	switch param.Key {
	case "source", "device", "loop", "offset", "sizelimit", "encryption", "bind", "rbind", "move", "remount",
		"shared", "rshared", "slave", "rslave", "private", "rprivate", "unbindable", "runbindable":
		return changesTheMount
	case "iversion", "noiversion":
		return "is for the filesystem to decide: leave it out"
	case "X-mount.mkdir", "X-mount.nocanonicalize", "X-mount.noloop":
		return ""
	case "X-mount.subdir":
		return "belongs to a claim: give a sub-path in its place"
	case "X-mount.owner", "X-mount.group", "X-mount.mode":
		return "belongs to a claim: give an owner or a mode in its place"
	case "X-mount.auto-fstypes":
		return "is not supported: give a filesystem type in its place"
	}
	switch {
	case strings.HasPrefix(param.Key, "verity."):
		return changesTheMount
	case strings.HasPrefix(param.Key, "X-mount."):
		return "is not supported: leave it out"
	case param.Key == "rootcontext" && param.Value == "@target":
		return "would take the label of a directory that Berth makes: give the context itself"
	}
	return ""
}

// lacksSecurityModule reports whether key sets a label for SELinux or Smack on
// a kernel that runs without it. That kernel has nothing to enforce, and would
// refuse the option, so mount(8) leaves it out too.
func lacksSecurityModule(key string) bool {
	switch key {
	case "context", "fscontext", "defcontext", "rootcontext", "seclabel":
		return !exists("/sys/fs/selinux/enforce")
	case "smackfsdef", "smackfsfloor", "smackfshat", "smackfsroot", "smackfstransmute":
		return !exists("/sys/fs/smackfs")
	}
	return false
}

// exists is a variable so that tests can stand in for other kernels.
var exists = func(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
