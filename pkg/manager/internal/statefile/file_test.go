package statefile

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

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

func TestChecksNoticeAFileThatIsGoneOrReadOnly(t *testing.T) {
	if err := CheckPath(filepath.Join(t.TempDir(), "state.db")); !errors.Is(err, volume.ErrNeedsRepair) {
		t.Errorf("a missing file gave %v", err)
	}
	f := newFile(t, 0)
	setReadOnly := func(on bool) error {
		if os.Geteuid() != 0 {
			return os.Chmod(f.path, map[bool]os.FileMode{true: 0o400, false: 0o600}[on])
		}
		const immutable = 0x10 // a mode does not bind root
		flags, err := unix.IoctlGetInt(int(f.file.Fd()), unix.FS_IOC_GETFLAGS)
		if flags &^= immutable; on {
			flags |= immutable
		}
		return cmp.Or(err, unix.IoctlSetPointerInt(int(f.file.Fd()), unix.FS_IOC_SETFLAGS, flags))
	}
	if err := setReadOnly(true); err != nil {
		t.Skipf("cannot make a file read-only here: %v", err)
	}
	for _, err := range []error{f.Check(), CheckPath(f.path)} {
		if !errors.Is(err, volume.ErrUnavailable) || !strings.Contains(err.Error(), "cannot write "+f.path) {
			t.Errorf("a read-only file gave %v", err)
		}
	}
	check(t, errors.Join(setReadOnly(false), f.Check(), CheckPath(f.path)))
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
