// Package secretref lists and sets a volume's references to stored secrets, by purpose.
package secretref

import (
	"errors"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// ByPurpose returns the fields of refs.
func ByPurpose(refs *volume.SecretRefs) map[string]*string {
	return map[string]*string{
		"provision": &refs.Provision, "snapshot": &refs.Snapshot, "attach": &refs.Attach, "stage": &refs.Stage,
		"publish": &refs.Publish, "expand": &refs.Expand, "expand-node": &refs.ExpandNode,
	}
}

// Set gives ref to one purpose or, if purpose is empty, to each that has none.
// Its errors quote neither, as a secret may have been given in their place.
func Set(refs *volume.SecretRefs, purpose, ref string) error {
	if ref == "" {
		return errors.New("the secret's name is empty")
	}
	known := purpose == ""
	for name, field := range ByPurpose(refs) {
		if spelling.Replace(name) == spelling.Replace(strings.ToLower(purpose)) || purpose == "" && *field == "" {
			*field, known = ref, true
		}
	}
	if !known {
		return errors.New("a stored secret's purpose is provision, snapshot, attach, stage, publish, expand or expand-node")
	}
	return nil
}

var spelling = strings.NewReplacer("-", "", "_", "")
