package rbd

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestCheckNodeNeedsNoInit(t *testing.T) {
	req := volume.CheckNodeRequest{Dir: filepath.Join(t.TempDir(), "absent")}
	result, err := New(Config{Mapper: MapperFUSE}).CheckNode(t.Context(), req)
	if err != nil || !slices.ContainsFunc(result.Checks, func(c volume.Check) bool { return c.Name == "rbd over FUSE" }) {
		t.Errorf("got %+v, %v", result, err)
	}
	if _, err := New(Config{Mapper: "nbd"}).CheckNode(t.Context(), req); !errors.Is(err, volume.ErrInvalid) {
		t.Errorf("an unknown mapper gave %v", err)
	}
}
