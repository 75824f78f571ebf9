package compat

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/compat/fixture"
)

var add = flag.String("add", "", "first make a fixture with this name")

func TestStateOfEveryRelease(t *testing.T) {
	if *add != "" {
		fixture.Make(t, filepath.Join("testdata", *add), nil)
	}
	fixture.Each(t, func(t *testing.T, dir string) { fixture.Restore(t, dir, nil).Verify(t) })
}

// The receipts and the images' tags are stored formats too.
func TestRebuildFromEveryRelease(t *testing.T) {
	fixture.Each(t, func(t *testing.T, dir string) {
		f := fixture.Restore(t, dir, nil)
		config := f.Config(f.Nodes[0])
		check(t, os.Remove(filepath.Join(config.Root, "state.db")))
		_, err := manager.Rebuild(t.Context(), config)
		check(t, err)
		m, err := manager.Open(t.Context(), f.Config(f.Nodes[0]))
		check(t, err)
		defer m.Close()
		volumes := maps.Clone(f.Want["drained"].(map[string]any))
		if deleted, ok := f.Want["deleted"].(map[string]any); ok {
			maps.Copy(volumes, deleted)
		}
		for name, stored := range volumes {
			v, err := m.Get(t.Context(), manager.GetRequest{Volume: name})
			check(t, err)
			text, err := json.Marshal(v)
			check(t, err)
			var got map[string]any
			check(t, json.Unmarshal(text, &got))
			want := stored.(map[string]any)
			for _, field := range []string{"id", "handle", "owned", "block", "labels", "layer", "protect", "retain", "keep_deleted", "kept_until", "failover", "snapshot_every"} {
				if !reflect.DeepEqual(got[field], want[field]) {
					t.Errorf("%s has the %s %v, want %v", name, field, got[field], want[field])
				}
			}
		}
	})
}

func TestNewerFormatIsRefused(t *testing.T) {
	newer := map[string]func(t *testing.T, path string){
		"identity": func(t *testing.T, path string) {
			stored, err := os.ReadFile(path)
			check(t, err)
			check(t, os.WriteFile(path, fixture.Newer(t, "identity", stored), 0o600))
		},
		"state.db": func(t *testing.T, path string) {
			db, err := bbolt.Open(path, 0o600, nil)
			check(t, err)
			defer db.Close()
			check(t, db.Update(func(tx *bbolt.Tx) error {
				records := tx.Bucket([]byte("records"))
				return records.Put([]byte("format"), fixture.Newer(t, "format", records.Get([]byte("format"))))
			}))
		},
	}
	for name, change := range newer {
		t.Run(name, func(t *testing.T) {
			fixture.Each(t, func(t *testing.T, dir string) {
				f := fixture.Restore(t, dir, nil)
				config := f.Config(f.Nodes[0])
				path := filepath.Join(config.Root, name)
				change(t, path)
				before, err := os.ReadFile(path)
				check(t, err)
				_, err = manager.Open(t.Context(), config)
				fixture.WantNewerRefused(t, err, config.Root)
				_, err = manager.Rebuild(t.Context(), config)
				fixture.WantNewerRefused(t, err, config.Root)
				if after, err := os.ReadFile(path); !bytes.Equal(after, before) {
					t.Errorf("%s was changed: %v", path, err)
				}
			})
		})
	}
}
