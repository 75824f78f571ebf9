package record

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"hash/crc32"
	"strings"
)

// Sound reports whether a record passes its checksum, without decoding it.
func Sound(key, stored []byte) bool {
	if len(stored) <= sumLength {
		return false
	}
	var crc [4]byte
	var text [sumLength]byte
	binary.BigEndian.PutUint32(crc[:], crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, stored[sumLength:]))
	return string(append(hex.AppendEncode(text[:0], crc[:]), ' ')) == string(stored[:sumLength])
}

// Vouches returns the keys that must exist if this record of a state file does.
// A checksum cannot tell a damaged key from a damaged value, but a key that is
// vouched for is whole.
func Vouches(key string, stored []byte) []string {
	switch prefix := Part(key, 0) + "/"; prefix {
	case Snapshots:
		// No other record names a snapshot, but its own value does, even if damaged.
		var s Snapshot
		_ = json.Unmarshal(stored[min(sumLength, len(stored)):], &s)
		return []string{Snapshots + s.Tags.Name}
	case Volumes:
		if v, err := Decode[Volume](key, stored); err == nil {
			return append(v.Aliases, Names+v.Name)
		}
	case Nodes:
		if n, err := Decode[Node](key, stored); err == nil && (n.Top > Ground || n.LastUser != "") {
			return []string{Held + n.Volume.Plugin + "/" + Part(key, 1), Workloads + n.LastUser + "/" + Part(key, 1) + "/"}
		}
	case Claims:
		if c, err := Decode[Claim](key, stored); err == nil {
			return []string{c.WorkloadKey(), Paths + c.Path, Nodes + c.Volume}
		}
	case Names, Held, Workloads, Paths + "/":
		if to, err := Decode[string](key, stored); err == nil && prefix == Names {
			return []string{Volumes + *to}
		} else if err == nil && strings.HasPrefix(*to, Claims) {
			return []string{*to}
		} else if err == nil {
			return []string{Nodes + *to}
		}
	}
	return nil
}
