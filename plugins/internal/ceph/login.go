package ceph

import (
	"regexp"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Login is what it takes to reach a cluster.
type Login struct {
	// Monitors are HOST, HOST:PORT, or addresses as Ceph prints them.
	Monitors []string
	// User lacks the prefix "client.".
	User string
	// Key is empty for a cluster without authentication.
	Key Key
	// Options are passed to librados, below those that the plugin depends on.
	Options []Option
}

var userPattern = regexp.MustCompile(`^[\w.@+-]+$`)

// ParseUser reads a user's name, with or without the prefix "client.".
func ParseUser(name string) (string, error) {
	user := strings.TrimPrefix(name, "client.")
	if !userPattern.MatchString(user) {
		return "", volume.Errorf(volume.ErrInvalid, "%q is not a Ceph user name: use letters, digits and ._@+-", name)
	}
	return user, nil
}
