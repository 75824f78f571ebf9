package statefile

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(key string, size int) kv.Change {
	return kv.Put(key, record.Encode(key, strings.Repeat("v", size)))
}

func newFile(t testing.TB, generation uint64) *File {
	path := filepath.Join(t.TempDir(), "state.db")
	check(t, Create(path, nil, generation))
	f, err := Open(path)
	check(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// The tree grows to three levels and shrinks to nothing, with values of several pages.
func TestNoSoundFileIsRefused(t *testing.T) {
	const first, rounds = 7, 120
	f, dice := newFile(t, first), rand.New(rand.NewPCG(1, 2))
	for round := range uint64(rounds) {
		var changes []kv.Change
		for range 100 {
			key := fmt.Sprintf("%0100d", dice.IntN(3000))
			if dice.Uint64N(rounds/2) < round {
				changes = append(changes, kv.Delete(key))
			} else {
				changes = append(changes, put(key, 1<<dice.IntN(14)))
			}
		}
		for i := range 3000 * (round / (rounds - 1)) {
			changes = append(changes, kv.Delete(fmt.Sprintf("%0100d", i)))
		}
		check(t, f.Commit(t.Context(), changes...))
		want, err := f.List(t.Context(), "")
		check(t, errors.Join(err, f.Close()))
		if got, generation := Salvage(f.path); !reflect.DeepEqual(got, want) || generation != first+round+1 {
			t.Fatalf("round %d: salvaged %d of %d records, at generation %d", round, len(got), len(want), generation)
		}
		f, err = Open(f.path)
		check(t, err)
		if f.Generation() != first+round+1 {
			t.Fatalf("round %d has generation %d", round, f.Generation())
		}
	}
	check(t, f.Close())
}

func TestAFileThatChangesWhileInUse(t *testing.T) {
	for name, change := range map[string]func(path string, old []byte) error{
		"deleted":     func(path string, _ []byte) error { return os.Remove(path) },
		"replaced":    func(path string, _ []byte) error { return Create(path, nil, 100) },
		"overwritten": func(path string, old []byte) error { return os.WriteFile(path, old, 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFile(t, 0)
			old, err := os.ReadFile(f.path)
			check(t, errors.Join(err, f.Commit(t.Context(), put("a", 1)), f.Check(), change(f.path, old)))
			for _, err := range []error{f.Check(), f.Commit(t.Context(), put("b", 1))} {
				if !errors.Is(err, volume.ErrNeedsRepair) || !reflect.DeepEqual(volume.Remedies(err), []volume.Remedy{{Action: volume.DoRebuild}}) {
					t.Errorf("got %v", err)
				}
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, claims := range []int{10, 10_000} {
		b.Run(fmt.Sprint("claims=", claims), func(b *testing.B) {
			f := newFile(b, 0)
			var changes []kv.Change
			for i := range claims {
				id := fmt.Sprintf("db/workload-%d/db", i)
				changes = append(changes, put(record.Claims+id, 250), put(record.Workloads+id, 30), put(record.Paths+"/var/lib/berth/workloads/"+id, 30))
			}
			check(b, errors.Join(f.Commit(b.Context(), changes...), f.Close()))
			for b.Loop() {
				f, err := Open(f.path)
				check(b, err)
				check(b, f.Close())
			}
		})
	}
}
