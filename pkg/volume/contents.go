package volume

import "context"

// Formatter puts a filesystem on a [Connector]'s device. The manager alone
// decides when, from its record and from Probe.
type Formatter interface {
	// Probe reads the device and writes nothing. A read that fails is an error,
	// never "blank".
	Probe(context.Context, ProbeRequest) (Contents, error)
	// Format makes the volume's filesystem, over whatever is there, and returns
	// once it is durable. If it fails, it leaves the device blank where it can.
	// Nothing that it started outlives the calling process.
	Format(context.Context, FormatRequest) error
}

// ProbeRequest is the argument of [Formatter.Probe].
type ProbeRequest struct {
	Volume Volume
	Device Device
}

// Contents is what a device holds. The zero value is unknown data.
type Contents struct {
	// FS is the type of the complete filesystem found, if any.
	FS string
	// Blank says that the device is writable and reads as zeros at its start,
	// at its end and where backup superblocks lie.
	Blank bool
	// Foreign names, for people, what the device holds if that is known and is
	// not one filesystem that the plugin can mount, such as "a LUKS header". FS
	// is then empty, and the device is never written to.
	Foreign string
	// Size is the number of bytes that the filesystem spans; 0 if unknown.
	Size int64
	// Used says that the filesystem has been mounted since it was made, so it is
	// not the remains of an interrupted format.
	Used bool
}

// FormatRequest is the argument of [Formatter.Format].
type FormatRequest struct {
	Volume Volume
	Device Device
}

// Wiper erases a [Connector]'s device.
type Wiper interface {
	// Wipe returns once the whole unmounted device durably reads as zeros.
	Wipe(context.Context, WipeRequest) error
}

// WipeRequest is the argument of [Wiper.Wipe].
type WipeRequest struct {
	Volume Volume
	Device Device
}

// Repairer checks the filesystem on a [Connector]'s device on request.
type Repairer interface {
	// Repair checks the unmounted filesystem and fixes what it safely can. If
	// damage remains it returns [ErrNeedsRepair]. A device that it does not
	// understand gets [ErrUnsupported], and stays as it is.
	Repair(context.Context, RepairRequest) (RepairResult, error)
}

// RepairRequest is the argument of [Repairer.Repair].
type RepairRequest struct {
	Volume Volume
	Device Device
}

// RepairResult is the result of [Repairer.Repair].
type RepairResult struct {
	// Report is what the checker said, for people.
	Report string
}
