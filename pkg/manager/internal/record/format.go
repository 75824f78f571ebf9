package record

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/berth-volumes/berth/pkg/volume"
)

// A root or a cluster starts at format Version, which the first release can open.
// It is raised to Newest before it first gets a record that lists a feature.
const (
	Version = 1
	Newest  = 2
)

// Format says which version wrote a store.
type Format struct {
	Extensible
	Version int `json:"version"`
	// Cluster is the id of a cluster's catalog.
	Cluster string `json:"cluster,omitempty"`
}

// CheckVersion refuses a version that this release cannot read.
func CheckVersion(what string, version int) error {
	if version > Newest {
		return volume.Errorf(volume.ErrUnsupported,
			"%s has format %d, and this Berth reads up to format %d: use the newer Berth that wrote it", what, version, Newest)
	}
	return nil
}

// Feature names something that a release must understand to act on a record.
type Feature string

// The features. Each stands for fields that the first release would drop or ignore.
const (
	SnapshotParameters Feature = "snapshot-parameters"
	Labels             Feature = "labels"
	Scratch            Feature = "scratch"
	MountFlags         Feature = "mount-flags"
	Policies           Feature = "policies"
	Layers             Feature = "layers"
)

var features = []Feature{SnapshotParameters, Labels, Scratch, MountFlags, Policies, Layers}

// need lists the features that are used, and reports whether there are any.
func (e *Extensible) need(used map[Feature]bool) bool {
	e.Features = slices.DeleteFunc(slices.Clone(features), func(feature Feature) bool { return !used[feature] })
	return len(e.Features) > 0
}

// NoteFeatures lists in the record the features that it uses. If there are any, its
// store must be at format [Newest] before it is written.
func (v *Volume) NoteFeatures() bool {
	return v.need(map[Feature]bool{Labels: len(v.Labels) > 0, Scratch: v.ScratchOf != "", Policies: v.Policy != Policy{} || v.Deleted != nil, Layers: v.Layered()})
}

// NoteFeatures is as [Volume.NoteFeatures].
func (s *Snapshot) NoteFeatures() bool {
	return s.need(map[Feature]bool{SnapshotParameters: len(s.Parameters) > 0, Layers: s.Source.Layer.Name != ""})
}

// NoteFeatures is as [Volume.NoteFeatures].
func (c *Claim) NoteFeatures() bool {
	return c.need(map[Feature]bool{MountFlags: c.Spec.NoExec || c.Spec.NoSuid || c.Spec.NoDev || len(c.MountOptions) > 0})
}

// Extensible is embedded in the records that a later release may add to.
type Extensible struct {
	Features []Feature `json:"features,omitempty"`
	// If the record had unknown fields, stored is its JSON and known is the same without them.
	stored, known []byte
}

type extensible interface{ extension() *Extensible }

func (e *Extensible) extension() *Extensible { return e }

// carryUnknown adds to next the members, at any depth, that stored has and known lacks.
func carryUnknown(stored, known, next json.RawMessage) json.RawMessage {
	var was, understood, now map[string]json.RawMessage
	if cmp.Or(json.Unmarshal(stored, &was), json.Unmarshal(known, &understood), json.Unmarshal(next, &now)) != nil || now == nil {
		return next
	}
	for name, value := range was {
		if understood[name] == nil && now[name] == nil {
			now[name] = value
		} else if understood[name] != nil && now[name] != nil {
			now[name] = carryUnknown(value, understood[name], now[name])
		}
	}
	return marshal(now)
}

// ErrNewer matches a record that only a later release can act on.
var ErrNewer = volume.Errorf(volume.ErrUnsupported, "record of a later release")

func checkKnown[T comparable](what string, value T, known ...T) error {
	if slices.Contains(known, value) {
		return nil
	}
	return volume.Errorf(ErrNewer, "its record has the %s %#v, which this Berth does not know, so it is left alone: use the newer Berth that wrote it", what, value)
}

func (e *Extensible) checkFeatures() (err error) {
	for _, feature := range e.Features {
		err = cmp.Or(err, checkKnown("feature", feature, features...))
	}
	return err
}

// CheckKnown returns [ErrNewer] unless this release understands the record.
func (v *Volume) CheckKnown() error {
	return cmp.Or(v.checkFeatures(), checkKnown("phase", v.Phase, Creating, Ready, Deleting),
		checkKnown("contents", v.Contents, Blank, Formatting, Formatted, Wiping))
}

// CheckKnown is as [Volume.CheckKnown].
func (s *Snapshot) CheckKnown() error {
	return cmp.Or(s.checkFeatures(), checkKnown("phase", s.Phase, Creating, Ready, Deleting))
}

// CheckKnown is as [Volume.CheckKnown].
func (n *Node) CheckKnown() error {
	return cmp.Or(n.checkFeatures(), n.Volume.CheckKnown(), checkKnown("rung", max(n.Top, n.Sure), Ground, Owned, Attached, Connected, Mounted))
}

// CheckKnown is as [Volume.CheckKnown].
func (c *Claim) CheckKnown() error {
	return cmp.Or(c.checkFeatures(), checkKnown("lifetime", c.Until, "", UntilReboot, UntilExit))
}
