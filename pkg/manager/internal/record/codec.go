// Package record defines what the manager stores, under which keys, and how it
// is encoded. Every name and tag here is part of the stored format.
package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/berth-volumes/berth/pkg/volume"
)

// ErrDamaged matches a record that fails its checksum.
var ErrDamaged = volume.Errorf(volume.ErrNeedsRepair, "damaged record")

// Damaged returns the error for the record under a key.
func Damaged(key string) error {
	return volume.Errorf(ErrDamaged, "the record %q is damaged: %v", key, volume.DoRebuild.Here())
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

const sumLength = len("01234567 ")

// The key is summed too, so that a damaged key cannot pass for another record.
func sum(key string, body []byte) []byte {
	crc := crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, body)
	return fmt.Appendf(make([]byte, 0, sumLength+len(body)), "%08x ", crc)
}

func marshal[T any](value T) []byte {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // records hold only plain data
	}
	return body
}

// Encode returns the stored form of a record: a checksum, a space and JSON. Given
// a pointer that [Decode] returned, it keeps the fields that this release lacks.
func Encode[T any](key string, value T) []byte {
	body := marshal(value)
	if record, ok := any(value).(extensible); ok && record.extension().stored != nil {
		body = carryUnknown(record.extension().stored, record.extension().known, body)
	}
	return append(sum(key, body), body...)
}

// Decode reads what [Encode] wrote under the same key.
func Decode[T any](key string, stored []byte) (*T, error) {
	if len(stored) <= sumLength || string(stored[:sumLength]) != string(sum(key, stored[sumLength:])) {
		return nil, Damaged(key)
	}
	value, body := new(T), stored[sumLength:]
	strict := json.NewDecoder(bytes.NewReader(body))
	if strict.DisallowUnknownFields(); strict.Decode(value) == nil {
		return value, nil
	}
	record, isExtensible := any(value).(extensible)
	// A later release may have given a field another type, under a feature.
	if json.Unmarshal(body, value) != nil && (!isExtensible || record.extension().checkFeatures() == nil) {
		return nil, Damaged(key)
	}
	if isExtensible {
		record.extension().stored, record.extension().known = body, marshal(value)
	}
	return value, nil
}

// Same compares values as they are stored, where empty and absent are alike.
func Same[T any](a, b T) bool { return bytes.Equal(marshal(a), marshal(b)) }
