package ceph

import (
	"fmt"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Features is a set of image features, with the bits that Ceph stores.
type Features uint64

// The features that a new image can be given.
const (
	Layering      Features = 1 << 0
	ExclusiveLock Features = 1 << 2
	ObjectMap     Features = 1 << 3
	FastDiff      Features = 1 << 4
	DeepFlatten   Features = 1 << 5
	Journaling    Features = 1 << 6

	selectable = Layering | ExclusiveLock | ObjectMap | FastDiff | DeepFlatten | Journaling
)

// featureNames is indexed by bit.
var featureNames = []string{
	"layering", "striping", "exclusive-lock", "object-map", "fast-diff", "deep-flatten",
	"journaling", "data-pool", "operations", "migrating", "non-primary", "dirty-cache",
}

var prerequisites = []struct{ feature, needs Features }{
	{FastDiff, ObjectMap}, {ObjectMap, ExclusiveLock}, {Journaling, ExclusiveLock},
}

// String lists the features by name.
func (f Features) String() string {
	var names []string
	for bit := range 64 {
		switch {
		case f&(1<<bit) == 0:
		case bit < len(featureNames):
			names = append(names, featureNames[bit])
		default:
			names = append(names, fmt.Sprintf("bit-%d", bit))
		}
	}
	return strings.Join(names, ",")
}

// ParseFeatures reads a comma-separated list of features for a new image.
func ParseFeatures(list string) (Features, error) {
	var set Features
	for name := range strings.SplitSeq(list, ",") {
		name = strings.ToLower(strings.TrimSpace(name))
		var feature Features
		for bit, known := range featureNames {
			if name == known {
				feature = 1 << bit
			}
		}
		if name != "" && feature&selectable == 0 {
			return 0, volume.Errorf(volume.ErrInvalid, "unknown image feature %q: choose from %s", name, selectable)
		}
		set |= feature
	}
	for _, p := range prerequisites {
		if set&p.feature != 0 && set&p.needs == 0 {
			return 0, volume.Errorf(volume.ErrInvalid, "image feature %s needs %s: add it", p.feature, p.needs)
		}
	}
	return set, nil
}
