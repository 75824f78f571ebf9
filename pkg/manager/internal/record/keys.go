package record

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// FormatKey holds a [Format], in the state file and in a cluster.
const FormatKey = "format"

// Prefixes of the catalog's keys, in the state file or in a cluster.
const (
	Volumes   = "volumes/"   // ID: Volume
	Names     = "names/"     // VOLUME: its id
	Aliases   = "aliases/"   // digest of a handle or an identity: the volume's name
	Snapshots = "snapshots/" // SNAPSHOT: Snapshot
)

// Prefixes of the keys that only a cluster has.
const (
	Uses    = "uses/"    // ID/NODE: that node's claims, for display
	Members = "members/" // NODE: Member
	Alive   = "alive/"   // NODE: its root's id, while its agent runs
	Bells   = "bells/"   // NODE: changes when that node should look at its volumes
)

// Prefixes of a node's own keys, in the state file.
const (
	Nodes     = "node/"     // VOLUME: Node
	Claims    = "claim/"    // VOLUME/WORKLOAD/CLAIM: Claim
	Workloads = "workload/" // WORKLOAD/VOLUME/CLAIM: the claim's key; no CLAIM while its release is unfinished
	Paths     = "path"      // /PATH: the claim's key
	Held      = "held/"     // PLUGIN/VOLUME: present while the volume is on the ladder
)

// AliasKey returns the key under which a name for some storage is reserved.
func AliasKey(parts ...string) string {
	digest := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return Aliases + hex.EncodeToString(digest[:])
}

// Part returns the nth slash-separated part of key, counting the prefix as 0.
func Part(key string, n int) string {
	if parts := strings.Split(key, "/"); n < len(parts) {
		return parts[n]
	}
	return ""
}
