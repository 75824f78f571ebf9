//go:build ceph && cgo

package ceph

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/ceph/go-ceph/rados"
	"github.com/ceph/go-ceph/rbd"

	"github.com/berth-volumes/berth/pkg/volume"
)

func openImage(ioctx *rados.IOContext, image Image, readOnly bool) (*rbd.Image, error) {
	open, key := rbd.OpenImage, image.Name
	switch {
	case image.ID != "" && readOnly:
		open, key = rbd.OpenImageByIdReadOnly, image.ID
	case image.ID != "":
		open, key = rbd.OpenImageById, image.ID
	case readOnly:
		open = rbd.OpenImageReadOnly
	}
	opened, err := open(ioctx, key, rbd.NoSnapshot)
	if errors.Is(withErrno(err), syscall.ENOENT) {
		return nil, missingImage(image)
	}
	return opened, err
}

func missingImage(image Image) error {
	return volume.Errorf(volume.ErrNotFound, "there is no image %s: to see those that exist, %v", image, volume.Remedy{Action: volume.DoDiscover})
}

func (n *native) with(image Image, readOnly bool, do func(*rbd.Image) error) error {
	return n.in(image.Place, func(ioctx *rados.IOContext) error {
		opened, err := openImage(ioctx, image, readOnly)
		if err != nil {
			return err
		}
		defer opened.Close()
		return do(opened)
	})
}

// change is with for work that the owner of the image's lock must allow.
func (n *native) change(image Image, do func(*rbd.Image) error) error {
	return explainLock(n.with(image, false, do), image)
}

func explainLock(err error, image Image) error {
	if errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EBUSY) {
		return volume.Errorf(volume.ErrInUse, "another client keeps %s locked: see 'rbd lock ls' and 'rbd status'", image)
	}
	return err
}

func (n *native) List(place Place) (names []string, err error) {
	err = n.in(place, func(ioctx *rados.IOContext) error {
		names, err = rbd.GetImageNames(ioctx)
		return err
	})
	return names, err
}

func (n *native) Stat(image Image) (ImageInfo, error) {
	info := ImageInfo{Image: image, Cluster: n.cluster}
	err := n.with(image, true, func(opened *rbd.Image) error { return describe(opened, &info) })
	return info, err
}

func describe(image *rbd.Image, info *ImageInfo) error {
	if old, err := image.IsOldFormat(); err == nil && old {
		return volume.Errorf(volume.ErrUnsupported, "image %s has the obsolete format 1: convert it with 'rbd migration'", info.Image)
	}
	id, idErr := image.GetId()
	size, sizeErr := image.GetSize()
	features, featuresErr := image.GetFeatures()
	if err := errors.Join(idErr, sizeErr, featuresErr); err != nil {
		return err
	}
	info.ID, info.Size, info.Features = id, int64(size), Features(features)

	var err error
	if info.Metadata, err = image.ListMetadata(); err != nil {
		return err
	}
	if info.Snapshots, err = userSnapshots(image); err != nil {
		return err
	}
	parent, err := image.GetParent()
	if err == nil {
		spec := parent.Image
		info.Parent = Image{Place: Place{spec.PoolName, spec.PoolNamespace}, Name: spec.ImageName, ID: spec.ImageID}
	}
	// A user who is confined to a namespace may not be allowed to ask.
	if mirror, err := image.GetMirrorImageInfo(); err == nil {
		info.Mirrored = mirror.State == rbd.MirrorImageEnabled
	}
	return ignore(err, syscall.ENOENT)
}

func userSnapshots(image *rbd.Image) ([]Snapshot, error) {
	all, err := image.GetSnapshotNames()
	if err != nil {
		return nil, err
	}
	var snapshots []Snapshot
	for _, snapshot := range all {
		kind, err := image.GetSnapNamespaceType(snapshot.Id)
		if ignore(err, syscall.ENOENT) != nil {
			return nil, err
		}
		if err == nil && kind == rbd.SnapNamespaceTypeUser {
			snapshots = append(snapshots, Snapshot{Name: snapshot.Name, Size: int64(snapshot.Size)})
		}
	}
	return snapshots, nil
}

// create runs a call that makes an image.
func (n *native) create(place Place, layout Layout, do func(*rados.IOContext, *rbd.ImageOptions) error) error {
	options := rbd.NewRbdImageOptions()
	defer options.Destroy()
	err := errors.Join(
		options.SetUint64(rbd.ImageOptionFormat, 2),
		options.SetUint64(rbd.ImageOptionFeatures, uint64(layout.Features)))
	if err == nil && layout.DataPool != "" {
		err = options.SetString(rbd.ImageOptionDataPool, layout.DataPool)
	}
	if err != nil {
		return err
	}
	return n.in(place, func(ioctx *rados.IOContext) error {
		err := do(ioctx, options)
		if err != nil && place.Namespace != "" {
			if exists, askErr := rbd.NamespaceExists(ioctx, place.Namespace); askErr == nil && !exists {
				return volume.Errorf(volume.ErrInvalid, "there is no namespace %s: make it with 'rbd namespace create %[1]s'", place)
			}
		}
		return err
	})
}

func (n *native) Create(image Image, size int64, layout Layout) error {
	return n.create(image.Place, layout, func(ioctx *rados.IOContext, options *rbd.ImageOptions) error {
		return rbd.CreateImage(ioctx, image.Name, uint64(size), options)
	})
}

func (n *native) Clone(parent Image, snapshot string, child Image, layout Layout) error {
	from, err := n.enter(parent.Place)
	if err != nil {
		return err
	}
	return n.create(child.Place, layout, func(to *rados.IOContext, options *rbd.ImageOptions) error {
		// This format needs no protected snapshot, and lets the snapshot go first.
		if err := options.SetUint64(rbd.ImageOptionCloneFormat, 2); err != nil {
			return err
		}
		return rbd.CloneImage(from, parent.Name, snapshot, to, child.Name, options)
	})
}

func (n *native) Remove(image Image) error {
	return n.in(image.Place, func(ioctx *rados.IOContext) error {
		if err := ignore(rbd.RemoveImage(ioctx, image.Name), syscall.ENOENT); err != nil {
			return err
		}
		// This object is the first that creation makes, and may be all there is.
		return ignore(ioctx.Delete("rbd_id."+image.Name), syscall.ENOENT)
	})
}

func (n *native) Grow(image Image, size int64) error {
	return n.change(image, func(opened *rbd.Image) error {
		if now, err := opened.GetSize(); err != nil || now >= uint64(size) {
			return err
		}
		const allowShrink = false
		err := opened.Resize2(uint64(size), allowShrink, func(uint64, uint64, any) int { return 0 }, nil)
		if errors.Is(withErrno(err), syscall.EINVAL) {
			return volume.Errorf(volume.ErrInvalid, "Ceph will not grow %s to %d bytes: ask for less", image, size)
		}
		return err
	})
}

func (n *native) SetMetadata(image Image, key, value string) error {
	return n.change(image, func(opened *rbd.Image) error { return opened.SetMetadata(key, value) })
}

func (n *native) CreateSnapshot(image Image, name string) error {
	return n.change(image, func(opened *rbd.Image) error {
		_, err := opened.CreateSnapshot(name)
		return ignore(err, syscall.EEXIST)
	})
}

func (n *native) RemoveSnapshot(image Image, name string) error {
	return n.change(image, func(opened *rbd.Image) error {
		snapshot := opened.GetSnapshot(name)
		if protected, _ := snapshot.IsProtected(); protected {
			return volume.Errorf(volume.ErrInUse, "snapshot %s@%s is protected: see 'rbd snap unprotect'", image, name)
		}
		return ignore(snapshot.Remove(), syscall.ENOENT)
	})
}

func (n *native) Watchers(image ImageInfo) (peers []Peer, err error) {
	err = n.with(image.Image, true, func(opened *rbd.Image) error {
		watchers, err := opened.ListWatchers()
		for _, watcher := range watchers {
			peers = append(peers, Peer{Name: fmt.Sprintf("client.%d", watcher.Id), Address: plainAddress(watcher.Addr)})
		}
		return err
	})
	return peers, err
}
