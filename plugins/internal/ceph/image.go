// Package ceph is the plugins' client of a Ceph cluster. It compiles without
// the build tag ceph, and then cannot connect: see [Available].
package ceph

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Place is a pool and, optionally, a RADOS namespace in it.
type Place struct{ Pool, Namespace string }

func (p Place) String() string {
	if p.Namespace == "" {
		return p.Pool
	}
	return p.Pool + "/" + p.Namespace
}

// Check refuses names that a handle cannot carry.
func (p Place) Check() error {
	if !validName(p.Pool) || p.Namespace != "" && !validName(p.Namespace) {
		return volume.Errorf(volume.ErrInvalid, "%q is not a pool or namespace name: leave out '/', '@' and control characters", p)
	}
	return nil
}

// Image names an RBD image.
type Image struct {
	Place
	Name string
	// ID, if set, finds the image in place of Name, also after a rename.
	ID string
}

// String is the image's handle.
func (i Image) String() string { return i.Place.String() + "/" + i.Name }

// ParseImage reads POOL/IMAGE or POOL/NAMESPACE/IMAGE.
func ParseImage(handle string) (Image, error) {
	parts := strings.Split(handle, "/")
	valid := len(parts) == 2 || len(parts) == 3
	for _, part := range parts {
		valid = valid && validName(part)
	}
	if !valid {
		return Image{}, volume.Errorf(volume.ErrInvalid, "%q does not name an RBD image: use POOL/IMAGE or POOL/NAMESPACE/IMAGE", handle)
	}
	image := Image{Place: Place{Pool: parts[0]}, Name: parts[len(parts)-1]}
	if len(parts) == 3 {
		image.Namespace = parts[1]
	}
	return image, nil
}

func validName(name string) bool {
	return name != "" && !strings.ContainsAny(name, "/@") && !strings.ContainsFunc(name, unicode.IsControl)
}

// ImageInfo describes an image.
type ImageInfo struct {
	// Image has its ID set.
	Image
	Cluster  string
	Size     int64
	Features Features
	Mirrored bool
	Metadata map[string]string
	// Snapshots are those that a user took.
	Snapshots []Snapshot
	// Parent is zero unless the image is a clone.
	Parent Image
}

// Snapshot is one of an image's snapshots.
type Snapshot struct {
	Name string
	Size int64
}

// Header names the object that carries the image's locks and watchers.
func (i ImageInfo) Header() string { return "rbd_header." + i.ID }

// Identity is the same for one image under any name, and differs for all others.
func (i ImageInfo) Identity() string { return fmt.Sprintf("rbd:%s:%s", i.Cluster, i.ID) }

// ParseIdentity returns the parts of an [ImageInfo.Identity], or empty strings.
func ParseIdentity(identity string) (cluster, imageID string) {
	cluster, imageID, _ = strings.Cut(strings.TrimPrefix(identity, "rbd:"), ":")
	return cluster, imageID
}
