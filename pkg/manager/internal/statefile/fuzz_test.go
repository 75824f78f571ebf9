package statefile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// A file whose header is damaged or whose end is lost is refused, or else has every entry.
func FuzzHeader(f *testing.F) {
	var entries []kv.Entry
	for i := range 100 {
		key := fmt.Sprintf("key/%03d", i)
		entries = append(entries, kv.Entry{Key: key, Value: record.Encode(key, fmt.Sprintf("%0100d", i))})
	}
	original := filepath.Join(f.TempDir(), "state.db")
	if err := Create(original, entries, 0); err != nil {
		f.Fatal(err)
	}
	whole, err := os.ReadFile(original)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(false, uint8(0), []byte{}, uint16(0))
	f.Add(true, uint8(24), []byte{0, 0, 0, 0}, uint16(0))
	f.Add(false, uint8(64), []byte{9}, uint16(0))
	f.Add(false, uint8(0), []byte{}, uint16(50000))
	f.Fuzz(func(t *testing.T, second bool, at uint8, damage []byte, lost uint16) {
		data := append([]byte{}, whole...)
		header := data[:256]
		if second {
			header = data[os.Getpagesize():][:256]
		}
		copy(header[at:], damage)
		path := filepath.Join(t.TempDir(), "state.db")
		if err := os.WriteFile(path, data[:max(len(data)-int(lost), 0)], 0o600); err != nil {
			t.Fatal(err)
		}
		var got []kv.Entry
		file, err := Open(path)
		if err == nil {
			defer file.Close()
			got, err = file.List(t.Context(), "")
		}
		if err == nil && !reflect.DeepEqual(got, entries) || err != nil && !errors.Is(err, volume.ErrNeedsRepair) {
			t.Fatalf("got %d entries and %v", len(got), err)
		}
	})
}
