package volume

import "context"

// DeviceMounter mounts a volume once on a node, at its global path.
type DeviceMounter interface {
	// MountDevice makes the global path, whose parent exists, and mounts the
	// volume there; or verifies that what is mounted there is this volume, and
	// alive. A damaged filesystem gets [ErrNeedsRepair]. Other contents, and a
	// filesystem that is too new for this node, get [ErrUnsupported].
	MountDevice(context.Context, MountDeviceRequest) (GlobalMount, error)
	// UnmountDevice unmounts and removes the global path. It returns [ErrInUse]
	// while the kernel has any reference left, in any mount namespace, and
	// MountDevice must work after that. It never unmounts lazily. Unless the
	// plugin is [Info.Ephemeral], the next mount finds all that was written.
	UnmountDevice(context.Context, UnmountDeviceRequest) error
}

// MountDeviceRequest is the argument of [DeviceMounter.MountDevice].
type MountDeviceRequest struct {
	Volume     Volume
	Attachment Attachment
	Device     Device
	Path       string
	// ReadOnly asks for a global mount that refuses writes.
	ReadOnly bool
	// SELinuxLabel, if set, is the mount's context.
	SELinuxLabel string
	// Workload and Labels are those of the volume's oldest claim on this node. They
	// are empty if it is mounted for other work, such as a growth.
	Workload string
	Labels   map[string]string
	// Previous is MountDevice's last result in this boot, or zero.
	Previous GlobalMount
}

// UnmountDeviceRequest is the argument of [DeviceMounter.UnmountDevice].
type UnmountDeviceRequest struct {
	Volume     Volume
	Attachment Attachment
	// Device and Global are zero after a reboot. Global is also zero if
	// MountDevice gave no result.
	Device Device
	Global GlobalMount
	Path   string
}

// GlobalMount identifies a volume's one mount on a node, so that it can be
// told from an empty directory or another mount at the same path.
type GlobalMount struct {
	Path string `json:"path,omitempty"`
	// FS is the type of the mounted filesystem.
	FS string `json:"fs,omitempty"`
	// Number and Inode are the st_dev and st_ino of the mount's root.
	Number uint64 `json:"number,omitempty"`
	Inode  uint64 `json:"inode,omitempty"`
	// Root and Super are set where the filesystem may hold more than this volume. They
	// are the root and the device number that /proc/self/mountinfo gives for the mount,
	// and identify the volume's other mounts once this one has gone.
	Root  string `json:"root,omitempty"`
	Super uint64 `json:"super,omitempty"`
	// Device is the device behind the mount, where it is known.
	Device Device `json:"device,omitzero"`
}

// Mounter gives one claim its view of a volume.
type Mounter interface {
	// SetUp mounts the volume at the claim's path, or verifies that it is
	// mounted there. It returns [ErrNotFound] if the global path is not this
	// volume's mount, and the manager then mounts it again. It refuses a path
	// that holds files or another mount with [ErrConflict]. If the sub-path is a
	// file and the path a directory, it returns [ErrNeedsFile], and the manager
	// calls it again with an empty file there.
	SetUp(context.Context, SetUpRequest) (Mount, error)
}

// SetUpRequest is the argument of [Mounter.SetUp].
type SetUpRequest struct {
	Volume Volume
	// Global is zero if the plugin is not a [DeviceMounter].
	Global GlobalMount
	// Path is the mount point, which the manager makes and removes: a
	// directory, or an empty file for a raw block volume.
	Path string
	MountSpec
	// SubPathExpected says that the volume's data is expected under SubPath. If
	// that is missing and the volume holds other data, SetUp does not make it,
	// and returns [ErrConflict] with the names of what is there.
	SubPathExpected bool
	// Workload and Labels are the claim's.
	Workload string
	Labels   map[string]string
}

// MountSpec is how one claim sees a volume.
type MountSpec struct {
	// ReadOnly refuses writes through this claim, and leaves the others as they are.
	ReadOnly bool `json:"read_only,omitempty"`
	// NoExec, NoSuid and NoDev add the mount flags of those names to the volume's own.
	NoExec bool `json:"no_exec,omitempty"`
	NoSuid bool `json:"no_suid,omitempty"`
	NoDev  bool `json:"no_dev,omitempty"`
	// SubPath is a clean, relative path of a directory inside the volume, which
	// is made if missing and mounted in place of the volume's root. It may also
	// be a file that exists. No symbolic link leads it out of the volume.
	SubPath string `json:"sub_path,omitempty"`
	// Owner and Mode are set on the mounted directory, or on the device node.
	Owner *Owner `json:"owner,omitempty"`
	// Mode holds permission bits as chmod takes them, at most 0o7777.
	Mode *uint32 `json:"mode,omitempty"`
	// FSGroup is a group that gets to read and write all of the volume.
	FSGroup *uint32 `json:"fs_group,omitempty"`
	// SELinuxLabel is the context of the volume's mount.
	SELinuxLabel string `json:"selinux_label,omitempty"`
}

// Owner is a numeric user and group.
type Owner struct {
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
}

// Mount is a claim's live mount.
type Mount struct {
	// Path is a directory, or a device node for a raw block volume.
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Warning joins what was passed to [Warn] while the claim was set up. The manager
	// sets it, and a plugin leaves it empty.
	Warning string `json:"warning,omitempty"`
}

// Unmounter takes one claim's view away.
type Unmounter interface {
	// TearDown unmounts the volume from the claim's path, also if the mount is
	// dead, and never lazily: a busy mount gets [ErrInUse]. It leaves alone a
	// mount that is not this volume's.
	TearDown(context.Context, TearDownRequest) error
}

// TearDownRequest is the argument of [Unmounter.TearDown].
type TearDownRequest struct {
	Volume Volume
	// Global is zero after a reboot, and if the plugin is not a [DeviceMounter].
	Global GlobalMount
	// Path may no longer exist.
	Path string
}
