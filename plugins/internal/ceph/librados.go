//go:build ceph && cgo

package ceph

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/ceph/go-ceph/rados"
	"github.com/ceph/go-ceph/rbd"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Version is librbd's.
func Version() string {
	if Available() != nil {
		return ""
	}
	major, minor, patch := rbd.Version()
	return fmt.Sprintf("librbd %d.%d.%d", major, minor, patch)
}

type native struct {
	conn             *rados.Conn
	user             string
	address, cluster string
	places           map[Place]*rados.IOContext
}

func connect(user string, options []Option) (library, error) {
	if err := Available(); err != nil {
		return nil, err
	}
	// Without a cluster name, librados ignores the options that silence its log.
	conn, err := rados.NewConnWithClusterAndUser("ceph", "client."+user)
	if err != nil {
		return nil, withErrno(err)
	}
	n := &native{conn: conn, user: user, places: map[Place]*rados.IOContext{}}
	for _, o := range options {
		// Like Ceph's own programs, pass over the options of other releases.
		if ignore(conn.SetConfigOption(o.Name, o.Value), syscall.ENOENT) != nil {
			return nil, volume.Errorf(volume.ErrInvalid, "librados refuses the value of the option %s: correct it in Ceph's configuration", o.Name)
		}
	}
	if err := conn.Connect(); err != nil {
		return nil, withErrno(err) // go-ceph frees an unconnected handle when it is collected
	}
	if n.cluster, err = conn.GetFSID(); err == nil {
		n.address, err = conn.GetAddrs()
	}
	if err != nil {
		n.Close()
		return nil, withErrno(err)
	}
	n.address = plainAddress(n.address)
	return n, nil
}

func (n *native) Address() string { return n.address }
func (n *native) Cluster() string { return n.cluster }

func (n *native) Option(name string) (string, error) {
	value, err := n.conn.GetConfigOption(name)
	return value, withErrno(err)
}

func (n *native) Close() {
	n.leavePlaces()
	n.conn.Shutdown()
}

func (n *native) leavePlaces() {
	for _, ioctx := range n.places {
		ioctx.Destroy()
	}
	clear(n.places)
}

func (n *native) monitorCommand(request []byte) ([]byte, error) {
	reply, status, err := n.conn.MonCommand(request)
	if err != nil && status != "" {
		return nil, fmt.Errorf("%s: %w", status, withErrno(err))
	}
	return reply, withErrno(err)
}

func (n *native) awaitLatestMap() error { return withErrno(n.conn.WaitForLatestOSDMap()) }

// enter returns a context for the place, which lasts until leavePlaces.
func (n *native) enter(place Place) (*rados.IOContext, error) {
	if ioctx := n.places[place]; ioctx != nil {
		return ioctx, nil
	}
	ioctx, err := n.conn.OpenIOContext(place.Pool)
	if err = withErrno(err); errors.Is(err, syscall.ENOENT) {
		return nil, missingPool(place.Pool)
	} else if err != nil {
		return nil, err
	}
	ioctx.SetNamespace(place.Namespace)
	n.places[place] = ioctx
	return ioctx, nil
}

// in runs do in a place, where a write to a full pool fails and does not wait.
func (n *native) in(place Place, do func(*rados.IOContext) error) error {
	ioctx, err := n.enter(place)
	if err != nil {
		return err
	}
	if err := ioctx.SetPoolFullTry(); err != nil {
		return err
	}
	return explain(withErrno(do(ioctx)), n.user, place)
}

func (n *native) ReadAttributes(place Place, object string) (all map[string][]byte, version uint64, err error) {
	err = n.in(place, func(ioctx *rados.IOContext) error {
		if all, err = ioctx.ListXattrs(object); err == nil {
			version, err = ioctx.GetLastVersion()
		}
		return err
	})
	return all, version, err
}

func (n *native) WriteAttribute(place Place, object, name string, value []byte, version uint64) error {
	err := n.in(place, func(ioctx *rados.IOContext) error {
		op := rados.CreateWriteOp()
		defer op.Release()
		if version != 0 {
			op.AssertExists()
			op.AssertVersion(version)
		}
		op.SetXattr(name, value)
		// Letting go of a volume, and emptying one, must work in a full pool.
		return op.Operate(ioctx, object, rados.OperationFullForce)
	})
	if errors.Is(err, syscall.ERANGE) || errors.Is(err, syscall.EOVERFLOW) {
		return ErrChanged
	}
	return err
}

func (n *native) RemoveObject(place Place, object string) error {
	return n.in(place, func(ioctx *rados.IOContext) error { return ignore(ioctx.Delete(object), syscall.ENOENT) })
}

const lockName = "rbd_lock"

func (n *native) Lockers(image ImageInfo) (lockers []Peer, err error) {
	err = n.in(image.Place, func(ioctx *rados.IOContext) error {
		lock, err := ioctx.ListLockers(image.Header(), lockName)
		for i := 0; err == nil && i < lock.NumLockers; i++ {
			lockers = append(lockers, Peer{Name: lock.Clients[i], Address: plainAddress(lock.Addrs[i]), Cookie: lock.Cookies[i]})
		}
		return err
	})
	return lockers, err
}

func (n *native) BreakLock(image ImageInfo, locker Peer) error {
	return n.in(image.Place, func(ioctx *rados.IOContext) error {
		result, err := ioctx.BreakLock(image.Header(), lockName, locker.Name, locker.Cookie)
		if err == nil && result < 0 {
			err = syscall.Errno(-result)
		}
		return ignore(err, syscall.ENOENT)
	})
}

// withErrno turns an error of go-ceph into the [syscall.Errno] that it carries.
func withErrno(err error) error {
	var operation rados.OperationError
	if errors.As(err, &operation) && operation.OpError != nil {
		err = operation.OpError
	}
	var coded interface{ ErrorCode() int }
	if errors.As(err, &coded) {
		return syscall.Errno(max(coded.ErrorCode(), -coded.ErrorCode()))
	}
	return err
}

func ignore(err error, errno syscall.Errno) error {
	if errors.Is(withErrno(err), errno) {
		return nil
	}
	return err
}

// plainAddress drops the protocol that some calls put before an address.
func plainAddress(address string) string {
	for _, protocol := range []string{"v1:", "v2:", "any:"} {
		address = strings.TrimPrefix(address, protocol)
	}
	return address
}

// explain gives the errors that any request can meet their class and way out.
func explain(err error, user string, place Place) error {
	errno, _ := err.(syscall.Errno) //nolint:errorlint // a wrapped one is explained already
	switch errno {
	case syscall.ETIMEDOUT:
		return volume.Errorf(volume.ErrUnavailable, "the OSDs of pool %s do not answer (%w): see 'ceph health detail'", place.Pool, errno)
	case syscall.ENOSPC, syscall.EDQUOT:
		return fullPool(place.Pool)
	case syscall.EPERM, syscall.EACCES:
		return volume.Errorf(volume.ErrInvalid, "client.%s may not use %s (%w): give it the osd capability 'profile rbd pool=%s'", user, place, errno, place.Pool)
	}
	return err
}
