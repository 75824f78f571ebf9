package backend

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func cleanSubPath(path string) (string, error) {
	clean, err := CleanDefaults(record.ClaimDefaults{SubPath: path})
	return clean.SubPath, err
}

func FuzzSubPathStaysInside(f *testing.F) {
	for _, seed := range []string{"a//b/", "a/..", "a/../..", "/a", "..a", "a\x00", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path, err := cleanSubPath(text)
		if err != nil {
			if !errors.Is(err, volume.ErrInvalid) {
				t.Fatalf("got %v", err)
			}
			return
		}
		if filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") || strings.ContainsRune(path, 0) || !utf8.ValidString(path) {
			t.Fatalf("%q became %q", text, path)
		}
		if again, err := cleanSubPath(path); again != path || filepath.Join("/v", path) != filepath.Join("/v", text) {
			t.Fatalf("%q became %q, and then %q: %v", text, path, again, err)
		}
	})
}
