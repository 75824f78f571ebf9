//go:build !ceph || !cgo

package ceph

import "github.com/berth-volumes/berth/pkg/volume"

// Available returns nil if this program can reach Ceph, and else the way out.
func Available() error {
	return volume.Errorf(volume.ErrUnsupported, "this program was built without Ceph support: "+
		"install librbd-dev and librados-dev, then run 'make build', or build with cgo and '-tags ceph'")
}

// Version is librbd's.
func Version() string { return "" }

func connect(string, []Option) (library, error) { return nil, Available() }
