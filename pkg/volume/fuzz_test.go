package volume

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

// Names become parts of paths and keys, so the rule is checked against a second spelling of it.
func FuzzCheckName(f *testing.F) {
	for _, seed := range []string{"db", "", "..", "a/b", "a\n", "-a", "é", strings.Repeat("a", 253), strings.Repeat("a", 254)} {
		f.Add(seed)
	}
	const first = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	f.Fuzz(func(t *testing.T, name string) {
		want := name != "" && len(name) <= 253 && strings.Contains(first, name[:1]) && strings.Trim(name, first+"._-") == ""
		err := CheckName("volume", name)
		if (err == nil) != want {
			t.Fatalf("%q gave %v", name, err)
		}
		if err == nil && (!filepath.IsLocal(name) || filepath.Base(name) != name) {
			t.Errorf("%q is not one part of a path", name)
		}
		if err != nil && (!errors.Is(err, ErrInvalid) || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Errorf("not one line of class invalid: %q", err)
		}
	})
}

func FuzzParseAccessMode(f *testing.F) {
	for _, seed := range []string{"RWO", " rwop", "ReadOnlyMany", "rwx", "single-node-reader-only", "multi-node-single-writer", "", "rw"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		mode, err := ParseAccessMode(text)
		if err != nil {
			if mode != "" || !errors.Is(err, ErrInvalid) {
				t.Fatalf("%q gave %q and %v", text, mode, err)
			}
			return
		}
		for _, spelling := range []string{string(mode), strings.ToUpper(string(mode)), " " + text + "\n"} {
			if again, err := ParseAccessMode(spelling); again != mode {
				t.Errorf("%q gave %q, but %q gave %q and %v", text, mode, spelling, again, err)
			}
		}
		if mode.ReadOnly() == strings.Contains(strings.ToLower(text), "w") {
			t.Errorf("%q became %s, which differs on writing", text, mode)
		}
		if mode.MultiNode() != strings.HasPrefix(string(mode), "multi-node-") {
			t.Errorf("%s: MultiNode is %t", mode, mode.MultiNode())
		}
	})
}
