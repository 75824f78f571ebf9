package cli

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
)

func FuzzParseClaims(f *testing.F) {
	for _, seed := range []string{"db:/srv", "db:rel:ro", "db:/a:rw", "db:/a:ro:x", "db:/a:snapshot,ro", "db:/a:", "db:ro", ":", "db"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		claims, err := parseClaims([]string{spec, spec}, nil, "", manager.SetUpRequest{})
		if err != nil {
			return
		}
		parts, claim := strings.Split(spec, ":"), claims[0]
		if claim.Scratch != nil {
			claim.Volume = claim.Scratch.Clone
		}
		if len(parts) > 3 || claim.Volume != parts[0] || !filepath.IsAbs(claim.Target) || claim.Name == claims[1].Name {
			t.Fatalf("%q gave %+v", spec, claims)
		}
		if writes := len(parts) == 2 || !slices.Contains(strings.Split(parts[2], ","), "ro"); claim.ReadOnly == writes {
			t.Fatalf("%q gave read-only: %t", spec, claim.ReadOnly)
		}
	})
}
