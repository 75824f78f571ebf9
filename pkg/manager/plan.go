package manager

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// source is what a copy starts from.
type source struct {
	plugin, localTo string
	size            int64
	behind          bool
	options         Options
	needs           volume.Capability
}

func newSource(plugin string, v volume.Volume, defaults record.ClaimDefaults) *source {
	return &source{plugin: plugin, size: v.Size, options: Options{Spec: v.Spec, SubPath: defaults.SubPath, Owner: defaults.Owner, Mode: defaults.Mode}}
}

// findSource returns the source that the request names, if any, and notes it in v.
func (t *task) findSource(request ProvisionRequest, v *record.Volume) (*source, error) {
	switch {
	case request.FromSnapshot != "" && request.Clone != "":
		return nil, volume.Errorf(volume.ErrInvalid, "give a snapshot or a volume to copy, not both")
	case request.FromSnapshot != "":
		snapshot, err := t.m.snapshot(t.ctx, request.FromSnapshot)
		if err != nil {
			return nil, err
		}
		if snapshot == nil {
			return nil, volume.Errorf(volume.ErrNotFound, "there is no snapshot %s: `berth snapshot ls` lists them", request.FromSnapshot)
		}
		if snapshot.Phase != record.Ready {
			return nil, volume.Errorf(volume.ErrUnavailable, "snapshot %s is not ready: its state is %s", request.FromSnapshot, snapshot.Phase)
		}
		v.FromSnapshot, v.Quiesced = &snapshot.Snapshot, snapshot.Quiesced
		from := newSource(snapshot.Plugin, snapshot.Source, snapshot.Defaults)
		from.size, from.localTo, from.behind, from.needs = snapshot.Size, snapshot.LocalTo, snapshot.Behind, volume.CanSnapshot
		return from, nil
	case request.Clone != "":
		if err := volume.CheckName("volume", request.Clone); err != nil {
			return nil, err
		}
		original, err := t.m.catalog.get(t.ctx, request.Clone)
		if err == nil {
			err = cmp.Or(checkReady(original), checkNotWiping(original))
		}
		if err != nil {
			return nil, fmt.Errorf("cannot clone %s: %w", request.Clone, err)
		}
		v.FromClone = &original.Volume
		from := newSource(original.Plugin, original.Volume, original.Defaults)
		from.localTo, from.behind, from.needs = original.LocalTo, original.Behind, volume.CanClone
		return from, nil
	}
	return nil, nil
}

// plan returns the record of the volume that a request describes.
func (t *task) plan(request ProvisionRequest, asked record.Request) (v *record.Volume, adopt bool, err error) {
	v = t.newRecord(record.Creating, asked)
	v.Owned = true
	from, err := t.findSource(request, v)
	if err != nil {
		return nil, false, err
	}
	var class Class
	needs := []volume.Capability{volume.CanProvision}
	if from != nil && request.Class == "" {
		class = Class{Plugin: cmp.Or(request.Plugin, from.plugin), Options: from.options}
	} else if v.Class, class, err = t.setup.classFor(request.Class, request.Plugin); err != nil {
		return nil, false, err
	}
	v.Asked, v.Contents = cmp.Or(request.Size, class.Size), record.Blank
	if from != nil {
		v.Asked, v.Contents = cmp.Or(request.Size, from.size, class.Size), record.Formatted
		v.Behind = !from.options.Block && (from.behind || v.Asked > from.size && from.size > 0)
		needs = append(needs, from.needs)
		if err := t.checkCopy(from, &class, request, v.Asked); err != nil {
			return nil, false, err
		}
	}
	if v.Asked <= 0 {
		return nil, false, volume.Errorf(volume.ErrInvalid, "a size above zero is required: give one such as 1Gi, or use a class that has one")
	}
	p, err := t.setup.describe(t.ctx, class.Plugin, needs...)
	if err != nil {
		return nil, false, err
	}
	options, err := t.resolve(p, request.Options, class.Options, volume.PrepareRequest{Size: v.Asked, Blank: from == nil})
	if err != nil {
		return nil, false, err
	}
	t.m.furnish(v, p, options)
	v.Quiesced = v.Quiesced && v.Access.ReadOnly()
	v.Tags = volume.Tags{Token: v.ID, Name: v.Name, Origin: t.m.origin(v.Spec)}
	return v, options.Adopt, nil
}

// checkCopy refuses a copy that could not hold its source, and has the class
// take the kind of contents from that source.
func (t *task) checkCopy(from *source, class *Class, request ProvisionRequest, size int64) error {
	switch {
	case class.Plugin != from.plugin:
		return volume.Errorf(volume.ErrInvalid, "its source belongs to plugin %s, so the copy must too", from.plugin)
	case size < from.size:
		return volume.Errorf(volume.ErrInvalid, "its source has %d bytes, and the copy cannot be smaller: give a larger size, or none", from.size)
	case request.Block && !from.options.Block, request.FS != "" && from.options.FS != "" && request.FS != from.options.FS:
		return volume.Errorf(volume.ErrInvalid, "a copy has the filesystem of its source: leave the filesystem and raw block options out")
	}
	if class.FS != from.options.FS {
		class.MountOptions, class.MkfsOptions = nil, nil
	}
	class.Block, class.FS = from.options.Block, from.options.FS
	return t.m.checkReach(from.localTo)
}

func (t *task) newRecord(phase record.Phase, asked record.Request) *record.Volume {
	return &record.Volume{
		Volume: volume.Volume{ID: uuid.NewString(), Name: t.name},
		Phase:  phase, Actor: t.m.self, Request: asked, Created: time.Now(),
	}
}

// furnish gives a new record its plugin and its resolved options.
func (m *Manager) furnish(v *record.Volume, p described, options Options) {
	v.Plugin, v.Spec, v.Defaults = p.Name(), options.Spec, options.claimDefaults()
	if p.info.Local {
		v.LocalTo = m.self.Node
	}
}

// learn copies what the backend said into a record, and derives its aliases.
func (m *Manager) learn(v *record.Volume, found volume.Volume) {
	v.Handle, v.Identity, v.Size, v.Context, v.Topology = found.Handle, found.Identity, found.Size, found.Context, found.Topology
	v.Aliases = m.aliases(v.Plugin, v.LocalTo != "", found)
}

// aliases returns the keys that stand for a backend volume in the catalog.
func (m *Manager) aliases(plugin string, local bool, found volume.Volume) []string {
	scope := ""
	if local {
		scope = m.self.Root
	}
	keys := []string{record.AliasKey("handle", scope, plugin, found.Handle)}
	if found.Identity != "" {
		keys = append(keys, record.AliasKey("identity", scope, found.Identity))
	}
	return keys
}

func nodeDigest(node string) string {
	digest := sha256.Sum256([]byte(node))
	return hex.EncodeToString(digest[:8])
}

func (m *Manager) origin(spec volume.Spec) string {
	text, _ := json.Marshal(record.Origin{Root: m.self.Root, Node: nodeDigest(m.self.Node), Block: spec.Block, Access: spec.Access}) // plain data
	return string(text)
}
