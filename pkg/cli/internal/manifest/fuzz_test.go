package manifest

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"10Gi", "1.5G", "1e3", "100m", "-1", "8Ei", "1e999", "1024"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := parseSize(text)
		if err != nil {
			return
		}
		if plain, err := strconv.ParseInt(text, 10, 64); size < 0 || err == nil && plain != size {
			t.Fatalf("%q gave %d", text, size)
		}
	})
}

func FuzzMountOptions(f *testing.F) {
	f.Add("noatime, ro,rw")
	f.Add(`context="a,ro,b",x`)
	f.Fuzz(func(t *testing.T, entry string) {
		options, readOnly := mountOptions([]string{entry})
		if readOnly && !strings.Contains(entry, "ro") || slices.Contains(options, "ro") || slices.Contains(options, "") {
			t.Fatalf("%q gave %q, read-only: %t", entry, []string(options), readOnly)
		}
		if again, readOnly := mountOptions([]string{"ro," + strings.Join(options, ",")}); !readOnly || !slices.Equal(again, options) {
			t.Fatalf("%q became %q, read-only: %t", []string(options), []string(again), readOnly)
		}
	})
}
