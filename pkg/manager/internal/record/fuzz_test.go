package record

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"unicode/utf8"
)

func FuzzDamageIsNoticed(f *testing.F) {
	f.Add("claim/db/web/db", "/srv/data", uint(0), byte(0x20))
	f.Add("k", "\"\\\u2028", uint(40), byte(1))
	f.Fuzz(func(t *testing.T, key, text string, at uint, flip byte) {
		claim := Claim{Path: text, Labels: map[string]string{text: text}}
		stored := Encode(key, claim)
		got, err := Decode[Claim](key, stored)
		if err != nil || utf8.ValidString(text) && !reflect.DeepEqual(*got, claim) {
			t.Fatalf("%+v came back as %+v, %v", claim, got, err)
		}
		wantDamaged := func(key string, stored []byte) {
			if got, err := Decode[Claim](key, stored); got != nil || !errors.Is(err, ErrDamaged) {
				t.Errorf("%q under the key %q gave %+v, %v", stored, key, got, err)
			}
		}
		flipped := func(data []byte) []byte {
			data = bytes.Clone(data)
			data[at%uint(len(data))] ^= max(flip, 1)
			return data
		}
		wantDamaged(key, flipped(stored))
		wantDamaged(key, stored[:at%uint(len(stored))])
		if key != "" {
			wantDamaged(string(flipped([]byte(key))), stored)
		}
	})
}

// The fuzzer would never guess a checksum, so each body gets the right one.
func FuzzWhatIsReadCanBeStoredAgain(f *testing.F) {
	f.Add(`{"volume": {"id": "1", "mount_options": ["ro"], "topology": [{"a": "b"}]}, "created": "2026-01-02T03:04:05.6+01:00", "holds": {"n": {"epoch": 1}}}`)
	f.Add(`{"volume": {"volume": {"size": 1}}, "top": 4, "since": "2026-01-02T03:04:05Z", "device": {"path": "/dev/x"}}`)
	f.Add(`{"workload": "w", "spec": {"owner": {"uid": 1}, "mode": 0}, "labels": {"": ""}}`)
	f.Add(`{"snapshot": {"snapshot": {"ready": true}}}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, body string) {
		stored := append(sum("key", []byte(body)), body...)
		wantStable[Volume](t, stored)
		wantStable[Node](t, stored)
		wantStable[Claim](t, stored)
		wantStable[Snapshot](t, stored)
		wantStable[Receipt](t, stored)
	})
}

func wantStable[T any](t *testing.T, stored []byte) {
	value, err := Decode[T]("key", stored)
	if err != nil {
		if !errors.Is(err, ErrDamaged) {
			t.Errorf("got %v", err)
		}
		return
	}
	// The first round drops what is empty.
	for round := range 2 {
		stored = Encode("key", value)
		if value, err = Decode[T]("key", stored); err != nil {
			t.Fatalf("%s cannot be read: %v", stored, err)
		}
		if again := Encode("key", value); round > 0 && !bytes.Equal(again, stored) {
			t.Errorf("%s became %s", stored, again)
		}
	}
}
