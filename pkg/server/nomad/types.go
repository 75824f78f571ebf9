package nomad

import (
	"encoding/json"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// The types here are JSON as Nomad's clients send and expect it. Secrets and
// mount options have a place in requests only.

const (
	attachFilesystem = "file-system"
	attachBlock      = "block-device"
)

type volumeStub struct {
	ID, Name, Namespace string
	ExternalID          string
	Topologies          []topology
	AccessMode          volume.AccessMode
	AttachmentMode      string
	CurrentReaders      int
	CurrentWriters      int
	Schedulable         bool
	PluginID, Provider  string
	pluginCounts
	ResourceExhausted        time.Time
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   int64
	// HeldBy is Berth's own: the nodes that hold the volume, with or without claims.
	HeldBy []string
}

type volumeInfo struct {
	volumeStub
	ProviderVersion       string
	Capacity              int64
	Parameters, Context   map[string]string
	RequestedCapabilities []capability
	CloneID, SnapshotID   string
	// ReadAllocs and WriteAllocs are sets: Nomad leaves their values null.
	ReadAllocs, WriteAllocs map[string]*struct{}
	Allocations             []allocation
}

// volumeSpec is a volume in a request. It takes every field of a reply too,
// because clients use one type for both.
type volumeSpec struct {
	volumeInfo
	Allocations, ReadAllocs, WriteAllocs json.RawMessage // ignored

	RequestedCapacityMin, RequestedCapacityMax int64

	RequestedTopologies struct{ Required, Preferred []topology }
	MountOptions        struct {
		FSType     string
		MountFlags volume.MountOptions
	}
	Secrets volume.Secret
}

type capability struct {
	AccessMode     volume.AccessMode
	AttachmentMode string
}

type topology struct{ Segments volume.Topology }

type allocation struct {
	ID, Name, Namespace         string
	NodeID, NodeName            string
	JobID, TaskGroup            string
	DesiredStatus, ClientStatus string
	CreateIndex, ModifyIndex    uint64
	CreateTime, ModifyTime      int64
}

type externalVolume struct {
	ExternalID               string
	CapacityBytes            int64
	VolumeContext            map[string]string
	CloneID, SnapshotID      string
	PublishedExternalNodeIDs []string
	IsAbnormal               bool
	Status                   string
}

type externalList struct {
	Volumes   []externalVolume
	NextToken string
}

type snapshotInfo struct {
	ID, Name               string
	PluginID               string
	SourceVolumeID         string
	ExternalSourceVolumeID string
	SizeBytes              int64
	CreateTime             int64 // in seconds, unlike a volume's
	IsReady                bool
}

type snapshotSpec struct {
	snapshotInfo
	Secrets    volume.Secret
	Parameters map[string]string
}

type snapshotList struct {
	Snapshots []snapshotInfo
	NextToken string
}

type writeRequest struct {
	Region, Namespace, SecretID string
}

type volumesRequest struct {
	writeRequest
	Volumes        []volumeSpec
	PolicyOverride bool
}

type snapshotsRequest struct {
	writeRequest
	Snapshots []snapshotSpec
}

type writeReply struct {
	Volumes   []volumeInfo   `json:",omitempty"`
	Snapshots []snapshotInfo `json:",omitempty"`
	Warnings  string         `json:",omitempty"`
}

type pluginCounts struct {
	ControllerRequired                      bool
	ControllersHealthy, ControllersExpected int
	NodesHealthy, NodesExpected             int
}

type pluginStub struct {
	ID, Provider string
	pluginCounts
}

type pluginInfo struct {
	pluginStub
	Version            string
	Controllers, Nodes map[string]pluginInstance
	Allocations        []allocation
}

type pluginInstance struct {
	PluginID                 string
	Healthy                  bool
	HealthDescription        string
	RequiresControllerPlugin bool
	RequiresTopologies       bool
	ControllerInfo           *controllerInfo `json:",omitempty"`
	NodeInfo                 *nodeInfo       `json:",omitempty"`
}

type controllerInfo struct {
	SupportsCreateDelete         bool
	SupportsAttachDetach         bool
	SupportsListVolumes          bool
	SupportsGetCapacity          bool
	SupportsCreateDeleteSnapshot bool
	SupportsListSnapshots        bool
	SupportsClone                bool
	SupportsExpand               bool
}

type nodeStub struct {
	ID, Name                      string
	Status, SchedulingEligibility string
}

type nodeInfo struct {
	ID                 string
	MaxVolumes         int
	AccessibleTopology *topology
	SupportsStats      bool
	SupportsExpand     bool
}
