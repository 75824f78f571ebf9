// Package token checks the tokens that plugins name files and images after.
package token

import (
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

// Check refuses a [volume.Tags] token that is not safe as part of a name.
func Check(token string) error {
	if token == "" || len(token) > 64 || strings.Trim(token, allowed) != "" {
		return volume.Errorf(volume.ErrInvalid, "%q is not a token: use a UUID", token)
	}
	return nil
}
