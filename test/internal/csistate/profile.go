package csistate

import "google.golang.org/grpc/codes"

// Quirks are the ways in which real drivers differ from the specification's
// ideal. The zero value has none.
type Quirks struct {
	// Name is the driver's name.
	Name string
	// Controller, Node and Growth are exactly the capabilities advertised, if Controller is set.
	Controller, Node, Growth []string

	// Backend has the one value of each parameter that the storage accepts. Any
	// other gets Refusal, and parameters that are not listed are ignored.
	Backend map[string]string
	// Refusal is the code for whatever the storage refuses, in place of the proper one.
	Refusal codes.Code
	// NoCapacity reports each volume's size as unknown.
	NoCapacity bool
	// CopyCalls is how many calls for a copy are answered with ABORTED.
	CopyCalls int

	// SnapshotNeeds has the parameters without which a snapshot gets Refusal.
	// AttachedSnapshotNeeds is the same for a volume that a node has.
	SnapshotNeeds, AttachedSnapshotNeeds map[string]string
	// ReadyAtOnce has snapshots ready in the first answer.
	ReadyAtOnce bool
	// ArchiveSizes gives the size of a snapshot's archive, and not of its volume.
	ArchiveSizes bool
	// SnapshotsPin keeps a volume that has snapshots from being deleted.
	SnapshotsPin bool
	// Freezes has a snapshot freeze the filesystem, which fails if it is frozen.
	Freezes bool

	// ConfirmsOnly is the one access mode that validation confirms.
	ConfirmsOnly string
	// ConfirmsNoType leaves the access type out of what it confirms.
	ConfirmsNoType bool
	// ConfirmsAnyID and GetsAnyID answer for a volume without looking for it.
	ConfirmsAnyID, GetsAnyID bool
	// HidesContext leaves the volume context out of Get and List.
	HidesContext bool
	// EndsListEarly gives no token for the rest of a listing that it cut short.
	EndsListEarly bool
	// NeedsNodeID unpublishes from no node when none is named.
	NeedsNodeID bool

	// RawBlock says what a driver of directories does with raw block.
	RawBlock RawBlock
	// DefaultFS is what it formats with when no type is named.
	DefaultFS string
	// RefusesFS refuses every filesystem type.
	RefusesFS bool
	// Staging says what is at the staging path.
	Staging Staging
	// MountsFromContext finds the directory to mount in the volume context.
	MountsFromContext bool
	// IgnoresReadOnly publishes every volume writable.
	IgnoresReadOnly bool
	// FailsIdleUnpublish fails to unpublish where nothing is mounted.
	FailsIdleUnpublish bool
	// DeviceFollows has a node's device grow with the volume, as a hypervisor's does.
	DeviceFollows bool
	// NoRescan has NodeExpandVolume leave the device's size alone, and tell no size.
	NoRescan bool
}

// RawBlock is what a driver of directories does when it is asked for raw block.
type RawBlock string

// The ways to treat raw block.
const (
	RefuseBlock RawBlock = ""
	ServeBlock  RawBlock = "serve"
	// IgnoreBlock gives a directory all the same.
	IgnoreBlock RawBlock = "ignore"
)

// Staging is where a driver mounts a volume when it stages it.
type Staging string

// The ways to stage.
const (
	StageAtPath Staging = ""
	// StageBelowPath mounts at a directory inside the staging path.
	StageBelowPath Staging = "below"
	// StageNothing only makes a note, and leaves the mount to the publish call.
	StageNothing Staging = "nothing"
)

// Profiles imitate real drivers, as their source reads. Shares and buckets are
// directories here, and disks are loop devices.
var Profiles = map[string]Options{
	// kubernetes-csi/csi-driver-host-path at 1f2b2e6.
	"hostpath": {Directories: true, Zone: "a", AnyContext: true, OddCapabilities: true, Quirks: Quirks{
		Name: "hostpath.csi.k8s.io",
		Controller: []string{
			"CREATE_DELETE_VOLUME", "GET_VOLUME", "GET_CAPACITY", "LIST_VOLUMES", "CLONE_VOLUME", "EXPAND_VOLUME",
			"CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS", "SINGLE_NODE_MULTI_WRITER",
		},
		Node:    []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"},
		Backend: map[string]string{}, ReadyAtOnce: true, GetsAnyID: true, HidesContext: true, EndsListEarly: true,
		RawBlock: ServeBlock, Staging: StageNothing, NoRescan: true,
	}},
	// ceph/ceph-csi at 52fcb7b, with --type=rbd.
	"ceph-rbd": {Quirks: Quirks{
		Name:       "rbd.csi.ceph.com",
		Controller: []string{"CREATE_DELETE_VOLUME", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "EXPAND_VOLUME"},
		Node:       []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"},
		Growth:     []string{"ONLINE"},
		Backend:    map[string]string{"clusterID": "ceph", "pool": "rbd"}, Refusal: codes.Internal,
		SnapshotNeeds: map[string]string{"clusterID": "ceph"}, ReadyAtOnce: true,
		ConfirmsOnly: "SINGLE_NODE_WRITER", ConfirmsAnyID: true,
		DefaultFS: "ext2", Staging: StageBelowPath, DeviceFollows: true, NoRescan: true,
	}},
	// The same, with --type=cephfs.
	"cephfs": {Directories: true, Quirks: Quirks{
		Name:       "cephfs.csi.ceph.com",
		Controller: []string{"CREATE_DELETE_VOLUME", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"},
		Node:       []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "SINGLE_NODE_MULTI_WRITER"},
		Growth:     []string{"ONLINE"},
		Backend:    map[string]string{"clusterID": "ceph", "fsName": "shared"}, Refusal: codes.Internal, CopyCalls: 2,
		SnapshotNeeds: map[string]string{"clusterID": "ceph"}, ReadyAtOnce: true, ConfirmsAnyID: true,
	}},
	// kubernetes/cloud-provider-openstack at c453fb7, on a hypervisor that tells its guests of growth.
	"cinder": {Zone: "nova", AnyContext: true, Quirks: Quirks{
		Name: "cinder.csi.openstack.org",
		Controller: []string{
			"CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "GET_VOLUME", "LIST_VOLUMES", "LIST_VOLUMES_PUBLISHED_NODES",
			"CREATE_DELETE_SNAPSHOT", "LIST_SNAPSHOTS", "CLONE_VOLUME", "EXPAND_VOLUME",
		},
		Node:    []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME"},
		Growth:  []string{"ONLINE", "OFFLINE"},
		Backend: map[string]string{"type": "ssd"}, Refusal: codes.Internal,
		AttachedSnapshotNeeds: map[string]string{"force-create": "true"}, ReadyAtOnce: true, SnapshotsPin: true,
		ConfirmsOnly: "SINGLE_NODE_WRITER", ConfirmsNoType: true, HidesContext: true, NeedsNodeID: true,
		DeviceFollows: true, NoRescan: true,
	}},
	// kubernetes-csi/csi-driver-nfs at d3b27c0.
	"nfs": {Directories: true, Quirks: Quirks{
		Name:       "nfs.csi.k8s.io",
		Controller: []string{"CREATE_DELETE_VOLUME", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "EXPAND_VOLUME", "SINGLE_NODE_MULTI_WRITER"},
		Node:       []string{"GET_VOLUME_STATS", "SINGLE_NODE_MULTI_WRITER", "UNKNOWN"},
		Backend:    map[string]string{"server": "nas", "share": "/volumes"}, Refusal: codes.Internal, NoCapacity: true,
		ReadyAtOnce: true, ArchiveSizes: true, ConfirmsAnyID: true, MountsFromContext: true,
	}},
	// democratic-csi/democratic-csi at 8a4a28a, with the driver local-hostpath.
	"democratic": {Directories: true, Zone: "a", Quirks: Quirks{
		Name:       "org.democratic-csi.local-hostpath",
		Controller: []string{"CREATE_DELETE_VOLUME", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "GET_CAPACITY", "SINGLE_NODE_MULTI_WRITER"},
		Node:       []string{"STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "SINGLE_NODE_MULTI_WRITER"},
		Backend:    map[string]string{}, NoCapacity: true, ReadyAtOnce: true, ArchiveSizes: true,
		RefusesFS: true, MountsFromContext: true,
	}},
	// yandex-cloud/k8s-csi-s3 at cd2d29f, with the parameter bucket.
	"s3": {Directories: true, Quirks: Quirks{
		Name:       "ru.yandex.s3.csi",
		Controller: []string{"CREATE_DELETE_VOLUME"},
		Node:       []string{"STAGE_UNSTAGE_VOLUME"},
		Backend:    map[string]string{"bucket": "volumes"}, Refusal: codes.Unknown,
		ConfirmsOnly: "MULTI_NODE_MULTI_WRITER", ConfirmsNoType: true, ConfirmsAnyID: true,
		RawBlock: IgnoreBlock, IgnoresReadOnly: true, FailsIdleUnpublish: true,
	}},
}
