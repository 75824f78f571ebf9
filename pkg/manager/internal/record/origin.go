package record

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"time"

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
	// Guards has "p" for a protected volume, "r" for one that is retained, and then
	// the seconds for which it is kept once deleted.
	Guards string `json:"guards,omitempty"`
	// Named is when the storage got its name, in microseconds since 1970. It is never
	// left out for lack of room, as it decides between storage of one name.
	Named int64 `json:"at,omitempty"`
	// ID is that of its record, if that is not its token, or [NoRoom].
	ID string `json:"id,omitempty"`
	// Spare says that the storage was made to be filled first and to get its name afterwards.
	// If its plugin can change tags it has no Named, and loses the mark once it has the name.
	// Otherwise it has Named from the start, and keeps the mark for good.
	Spare bool `json:"spare,omitempty"`
}

// NoRoom stands for an id that did not fit in the tag.
const NoRoom = "?"

// NewOrigin returns the origin of what an actor makes with the given settings.
func NewOrigin(by Actor, spec volume.Spec, defaults ClaimDefaults, policy Policy) Origin {
	return Origin{
		Root: by.Root, Node: NodeDigest(by.Node), Block: spec.Block, Access: spec.Access, Layer: spec.Layer,
		Settings: true, FS: spec.FS, Defaults: defaults, Guards: encodeGuards(policy),
	}
}

func encodeGuards(p Policy) (guards string) {
	if p.Protect {
		guards += "p"
	}
	if p.Retain {
		guards += "r"
	}
	if p.KeepDeleted > 0 {
		guards += strconv.FormatInt(int64(max(p.KeepDeleted/time.Second, 1)), 10)
	}
	return guards
}

// Policy returns the guards.
func (o Origin) Policy() Policy {
	keep, _ := time.ParseDuration(strings.TrimLeft(o.Guards, "pr") + "s") // zero if there is none
	return Policy{Protect: strings.Contains(o.Guards, "p"), Retain: strings.Contains(o.Guards, "r"), KeepDeleted: max(keep, 0)}
}

// CurrentTags returns the tags that the volume should have. They follow the record only
// if Berth wrote them, and may destroy the storage or made it in the given root.
func (v *Volume) CurrentTags(root string) volume.Tags {
	o := ParseOrigin(v.Tags)
	if o.Root == "" || !v.Owned && o.Root != root {
		return v.Tags
	}
	// An import may see the storage in another way, as the raw device below a layer.
	if v.Block == o.Block && v.Layer.Name == o.Layer.Name {
		o.Access, o.Layer, o.Settings, o.FS, o.Defaults = v.Access, v.Layer, true, v.FS, v.Defaults
	}
	if o.Guards, o.ID = encodeGuards(v.Policy), ""; v.ID != v.Tags.Token {
		o.ID = v.ID
	}
	if v.ScratchOf == "" && (o.Spare || v.Name != v.Tags.Name) {
		o.Named, o.Spare = time.Now().UnixMicro(), false
	}
	o.Named = max(o.Named, v.Named)
	return volume.Tags{Token: v.Tags.Token, Name: v.Name, Origin: o.Tag()}
}

// NoteNamed notes that the volume is getting a name or new storage, which its tags are
// to follow. The time is later than the one in its tags, even if the clock is not.
func (v *Volume) NoteNamed() {
	v.Named, v.Unmirrored = max(time.Now().UnixMicro(), ParseOrigin(v.Tags).Named+1), true
}

// TaggedID returns the id of the record that the tags were written for.
func TaggedID(tags volume.Tags) string {
	if id := ParseOrigin(tags).ID; volume.CheckName("id", id) == nil {
		return id
	}
	return tags.Token
}

// NodeDigest returns a node's name as [Origin] has it.
func NodeDigest(node string) string {
	digest := sha256.Sum256([]byte(node))
	return hex.EncodeToString(digest[:8])
}

// Tag encodes as much of the origin as a tag has room for. The id goes first. A sub-path
// outlasts the secret, as a volume without its secret says so, and one without its
// sub-path looks empty.
func (o Origin) Tag() string {
	const longest = 255
	if o.Defaults.SubPath = url.PathEscape(o.Defaults.SubPath); o.Defaults.SubPath == "." { // a tag is ASCII
		o.Defaults.SubPath = "" // which means the same here
	}
	noSecret, brief := o, o
	if o.Defaults.SubPath != "" {
		noSecret.Layer.Secret = ""
	}
	brief.Settings, brief.FS, brief.Defaults = false, "", ClaimDefaults{}
	bare := brief
	bare.Layer.Secret = ""
	var text []byte
	for _, whole := range []Origin{o, noSecret, brief, bare} {
		noID := whole
		if o.ID != "" {
			noID.ID = NoRoom
		}
		for _, form := range []Origin{whole, noID} {
			if text = marshal(form); len(text) <= longest {
				return string(text)
			}
		}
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
