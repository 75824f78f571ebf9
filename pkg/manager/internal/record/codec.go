// Package record defines what the manager stores, under which keys, and how it
// is encoded. Every name and tag here is part of the stored format.
package record

import (
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Version is the format of the state file, the root and the cluster's records.
const Version = 1

// ErrDamaged matches a record that fails its checksum.
var ErrDamaged = volume.Errorf(volume.ErrNeedsRepair, "damaged record")

// Format says which version wrote a store.
type Format struct {
	Version int `json:"version"`
	// Cluster is the id of a cluster's catalog.
	Cluster string `json:"cluster,omitempty"`
}

// CheckVersion refuses a version that this release cannot read.
func CheckVersion(what string, version int) error {
	if version > Version {
		return volume.Errorf(volume.ErrUnsupported,
			"%s has format %d, and this Berth reads up to format %d: use the newer Berth that wrote it", what, version, Version)
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

const sumLength = len("01234567 ")

// The key is summed too, so that a damaged key cannot pass for another record.
func sum(key string, body []byte) []byte {
	crc := crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, body)
	return fmt.Appendf(make([]byte, 0, sumLength+len(body)), "%08x ", crc)
}

// Encode returns the stored form of a record: a checksum, a space and JSON.
func Encode[T any](key string, value T) []byte {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // records hold only plain data
	}
	return append(sum(key, body), body...)
}

// Decode reads what [Encode] wrote under the same key.
func Decode[T any](key string, stored []byte) (*T, error) {
	value := new(T)
	if len(stored) <= sumLength || string(stored[:sumLength]) != string(sum(key, stored[sumLength:])) ||
		json.Unmarshal(stored[sumLength:], value) != nil {
		return nil, volume.Errorf(ErrDamaged, "the record %q is damaged: run `berth recover --rebuild`", key)
	}
	return value, nil
}
