package ceph

import "context"

// library is one connection of librados and librbd. It is an interface so that
// only its implementation needs cgo. Errors from Ceph match a [syscall.Errno],
// and one that says that an image is absent also matches volume.ErrNotFound.
type library interface {
	// Address is what the cluster knows this client by: IP:PORT/NONCE.
	Address() string
	// Cluster is the cluster's id.
	Cluster() string
	// Option returns the value in force, which may come from the monitors' database.
	Option(name string) (string, error)
	Close()

	List(Place) ([]string, error)
	// Stat does not watch the image, so it disturbs nobody.
	Stat(Image) (ImageInfo, error)
	Create(image Image, size int64, layout Layout) error
	Clone(parent Image, snapshot string, child Image, layout Layout) error
	// Flatten gives a clone its own data, and reports progress through ctx. If
	// ctx ends it stops, and the image is still a sound clone.
	Flatten(context.Context, Image) error
	// Remove also removes what a killed Create, Clone or Remove left. An image
	// that has clones waits in the trash, and goes with the last of them.
	Remove(Image) error
	// Grow never shrinks an image.
	Grow(image Image, size int64) error
	SetMetadata(image Image, key, value string) error
	// CreateSnapshot and RemoveSnapshot succeed if there is nothing to do.
	CreateSnapshot(image Image, name string) error
	RemoveSnapshot(image Image, name string) error
	Open(image ImageInfo, readOnly bool) (Disk, error)

	// Watchers are the clients that have the image open for writing.
	Watchers(ImageInfo) ([]Peer, error)
	// Lockers hold the image's exclusive lock, or an advisory one.
	Lockers(ImageInfo) ([]Peer, error)
	BreakLock(ImageInfo, Peer) error

	// ReadAttributes returns an object's extended attributes and its version.
	ReadAttributes(place Place, object string) (map[string][]byte, uint64, error)
	// WriteAttribute returns [ErrChanged] unless the object has that version.
	// With version 0 it makes the object if need be.
	WriteAttribute(place Place, object, name string, value []byte, version uint64) error
	RemoveObject(place Place, object string) error

	monitorCommand(request []byte) ([]byte, error)
	awaitLatestMap() error
	// leavePlaces forgets which pool each name stood for.
	leavePlaces()
}

// Layout says how a new image is stored.
type Layout struct {
	Features Features
	DataPool string
}

// Peer is another client of an image.
type Peer struct {
	// Name is like "client.4151".
	Name    string
	Address string
	// Cookie is set for the holder of a lock.
	Cookie string
}

// Disk is an open image. It is safe for concurrent use.
type Disk interface {
	// StartRead and StartWrite wait only while librados has too much in flight. They
	// call done once, as a rule on a thread of librbd, so done must not wait for Ceph.
	// Until then the buffer is theirs. A read is short only at the image's end.
	StartRead(buffer []byte, offset int64, done func(n int, err error))
	StartWrite(data []byte, offset int64, done func(error))
	// Zero makes a range of whole sectors read as zeros, and frees what it can of it.
	Zero(offset, length int64) error
	Flush() error
	Size() (int64, error)
	// Close waits for the reads and writes that have started.
	Close() error
}
