// Package disk is the format, mount and bind code that plugins embed.
//
// A plugin with a block device embeds [Mounter], one with no device embeds
// [Deviceless], and one whose volumes are mounted by someone else embeds
// [Binder]. None has any state: what they need is in each request and in the
// kernel, so every call may follow a crash.
//
// Mounts are made by system call, and need Linux 5.12 or later.
package disk

import "github.com/berth-volumes/berth/pkg/volume"

// Binder gives claims their views of a volume's global mount. The zero value is
// ready to use.
//
// It knows a volume by the request's Global alone. A plugin that is not a
// [volume.DeviceMounter] fills that in, from [Inspect], before it passes a
// request on.
type Binder struct{}

// Mounter formats, checks, mounts and grows a volume on a block device, or
// hands the device out raw. The zero value is ready to use.
//
// Its methods return [volume.ErrNotFound] if the request's device is gone, or
// if its path now leads to another.
type Mounter struct{ Binder }

var _ interface {
	volume.Mounter
	volume.Unmounter
	volume.StatsReporter
	volume.HolderFinder
	volume.Freezer
	volume.Flusher
	volume.NodeChecker
} = Binder{}

var _ interface {
	volume.Preparer
	volume.Formatter
	volume.Wiper
	volume.Repairer
	volume.DeviceMounter
	volume.NodeExpander
} = Mounter{}
