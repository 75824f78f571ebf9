package secretdir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzRefStaysInside(f *testing.F) {
	for _, seed := range []string{"ceph", "kube-system/ceph", "a/b/c", "../a", "a/..", "/a", "a\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, ref string) {
		if err := checkRef(ref); err != nil {
			if !errors.Is(err, fs.ErrInvalid) || err.Error() != checkRef("").Error() {
				t.Fatalf("the refusal depends on the text, which may be a secret: %v", err)
			}
		} else if !filepath.IsLocal(ref) || filepath.Clean(ref) != ref || ref == "." || strings.Count(ref, "/") > 1 {
			t.Fatalf("took %q", ref)
		}
	})
}
