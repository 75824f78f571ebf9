package nomad

import (
	"regexp"

	"github.com/berth-volumes/berth/pkg/volume"
)

// A job with per_alloc uses the volumes NAME[0], NAME[1] and so on. A volume's
// name has no brackets, so these are kept as NAME.alloc-0, NAME.alloc-1 and so on.
var (
	perAllocID   = regexp.MustCompile(`\[([0-9]+)\]$`)
	perAllocName = regexp.MustCompile(`\.alloc-([0-9]+)$`)
)

// nameOf returns the name of the volume that has a Nomad ID.
func nameOf(id string) string { return perAllocID.ReplaceAllString(id, ".alloc-$1") }

// idOf is the reverse of nameOf.
func idOf(name string) string { return perAllocName.ReplaceAllString(name, "[$1]") }

// checkID refuses an ID that no volume can have, or that would stand for another.
func checkID(id string) error {
	if err := volume.CheckName("volume", nameOf(id)); err != nil {
		return err
	}
	if other := idOf(id); other != id {
		return volume.Errorf(volume.ErrInvalid, "%s is the name under which Berth keeps %s: use that ID, or choose another", id, other)
	}
	return nil
}
