package record

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Origin is the content of [volume.Tags.Origin].
type Origin struct {
	Root string `json:"root"`
	// Node is a digest of the node's name.
	Node   string            `json:"node"`
	Block  bool              `json:"block,omitempty"`
	Access volume.AccessMode `json:"access,omitempty"`
	// Layer is always given, and its secret unless that is too long for a tag.
	Layer volume.LayerSpec `json:"layer,omitzero"`
	// Settings says that FS and Defaults are given, which the first release
	// does not do, and no release does if they are too long for a tag.
	Settings bool          `json:"settings,omitempty"`
	FS       string        `json:"fs,omitempty"`
	Defaults ClaimDefaults `json:"defaults,omitzero"`
}

// NodeDigest returns a node's name as [Origin] has it.
func NodeDigest(node string) string {
	digest := sha256.Sum256([]byte(node))
	return hex.EncodeToString(digest[:8])
}

// NewOrigin returns the tag for what an actor makes with the given settings.
func NewOrigin(by Actor, spec volume.Spec, defaults ClaimDefaults) string {
	const longest = 255
	brief := Origin{Root: by.Root, Node: NodeDigest(by.Node), Block: spec.Block, Access: spec.Access, Layer: spec.Layer}
	full := brief
	full.Settings, full.FS, full.Defaults = true, spec.FS, defaults
	full.Defaults.SubPath = url.PathEscape(defaults.SubPath) // a tag is ASCII
	text := marshal(full)
	if len(text) > longest {
		text = marshal(brief)
	}
	if brief.Layer.Secret = ""; len(text) > longest {
		text = marshal(brief)
	}
	return string(text)
}

// ParseOrigin reads the tag, and returns a zero Origin if Berth did not write it.
func ParseOrigin(tags volume.Tags) (origin Origin) {
	err := json.Unmarshal([]byte(tags.Origin), &origin)
	if err == nil {
		origin.Defaults.SubPath, err = url.PathUnescape(origin.Defaults.SubPath)
	}
	if path := origin.Defaults.SubPath; err != nil || path != "" && !filepath.IsLocal(path) {
		return Origin{}
	}
	return origin
}
