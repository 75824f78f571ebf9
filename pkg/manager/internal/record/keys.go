package record

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// FormatKey holds a [Format], in the state file and in a cluster.
const FormatKey = "format"

// Prefixes of the catalog's keys, in the state file or in a cluster.
const (
	Volumes   = "volumes/"   // ID: Volume
	Names     = "names/"     // VOLUME: its id
	Aliases   = "aliases/"   // digest of a handle or an identity: the volume's name
	Snapshots = "snapshots/" // SNAPSHOT: Snapshot
	Timed     = "timed/"     // ID: present if the volume has scheduled snapshots, or a time to be destroyed
)

// Prefixes of the keys that only a cluster has.
const (
	Uses    = "uses/"    // ID/NODE: that node's claims, for display
	Members = "members/" // NODE: Member
	Alive   = "alive/"   // NODE: its root's id, while its agent runs
	Bells   = "bells/"   // NODE: changes when that node should look at its volumes
	Silent  = "silent/"  // NODE: when its agent was first missed
	Drained = "drained/" // NODE: present from a drain until it next takes a volume
	Marks   = "marks/"   // ROOT: how many commits that root has made, as 16 hex digits
)

// Prefixes of a node's own keys, in the state file.
const (
	Nodes     = "node/"     // VOLUME: Node
	Claims    = "claim/"    // VOLUME/WORKLOAD/CLAIM: Claim
	Workloads = "workload/" // WORKLOAD/VOLUME/CLAIM: the claim's key; no CLAIM while its release is unfinished
	Paths     = "path"      // /PATH: the claim's key
	Held      = "held/"     // PLUGIN/VOLUME: present while the volume is on the ladder
)

// AliasKeys returns the keys that reserve a backend volume's handle and identity.
// Those of a local plugin count only within one root.
func AliasKeys(plugin string, local bool, root string, v volume.Volume) []string {
	key := func(parts ...string) string {
		digest := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
		return Aliases + hex.EncodeToString(digest[:])
	}
	if !local {
		root = ""
	}
	if v.Identity == "" {
		return []string{key("handle", root, plugin, v.Handle)}
	}
	return []string{key("handle", root, plugin, v.Handle), key("identity", root, v.Identity)}
}

// Part returns the nth slash-separated part of key, counting the prefix as 0.
func Part(key string, n int) string {
	if parts := strings.Split(key, "/"); n < len(parts) {
		return parts[n]
	}
	return ""
}
