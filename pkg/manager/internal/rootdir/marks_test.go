package rootdir

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestMarksOnlyRise(t *testing.T) {
	root := t.TempDir()
	reopen := func(want Marks, use func(*Dir)) {
		t.Helper()
		dir, err := Lock(t.Context(), root, false)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = dir.Unlock() }()
		if got := dir.Marks(); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		use(dir)
	}
	reopen(Marks{}, func(dir *Dir) {
		var raisers sync.WaitGroup
		for i := range uint64(50) {
			raisers.Go(func() { dir.RaiseMarks(Marks{State: i, Catalog: 100 - i}) })
		}
		raisers.Wait()
	})
	reopen(Marks{49, 100}, func(*Dir) {
		_ = os.WriteFile(filepath.Join(root, marksName), []byte(`00000000 {"state":99999999,"catalog":99999999}`), 0o600)
	})
	reopen(Marks{}, func(dir *Dir) { dir.RaiseMarks(Marks{State: 1}) })
	reopen(Marks{State: 1}, func(*Dir) {})
}
