package ceph

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/volume"
)

// dialForCall connects to a cluster, or takes a connection from the pool. The
// timeout bounds that, and each later request.
func dialForCall(login Login, timeout time.Duration, pool *idlePool) (*Client, error) {
	return dial(login, timeout, pool,
		Option{"rados_osd_op_timeout", seconds(timeout)},
		// A call has its client to itself, and makes one request at a time.
		Option{"ms_async_op_threads", "1"})
}

// DialForIO connects for a block device. Its reads and writes wait out an
// outage, as a failed one would damage the filesystem above.
func DialForIO(login Login, timeout time.Duration) (*Client, error) {
	return dial(login, timeout, new(idlePool),
		// The page cache is above. With a second one, writes succeed that cannot be stored.
		Option{"rbd_cache", "false"},
		Option{"rbd_persistent_cache_mode", "disabled"},
		// The thread that starts a request sends it too, which saves a hand-over.
		Option{"rbd_non_blocking_aio", "false"},
		Option{"rados_osd_op_timeout", "0"})
}

func dial(login Login, timeout time.Duration, pool *idlePool, more ...Option) (*Client, error) {
	monitors, err := ParseMonitors(strings.Join(login.Monitors, ","))
	if err != nil {
		return nil, err
	}
	if len(monitors) == 0 {
		return nil, volume.Errorf(volume.ErrInvalid, "no Ceph monitor is known: set monitors for the plugin or the volume")
	}
	if login.User, err = ParseUser(login.User); err != nil {
		return nil, err
	}
	addresses, err := reach(monitors, timeout, net.DefaultResolver.LookupNetIP)
	if err != nil {
		return nil, err
	}
	options := slices.Concat(login.Options, []Option{
		{"mon_host", strings.Join(addresses, ",")},
		{"keyring", "/dev/null"},
		{"client_mount_timeout", seconds(timeout)},
		{"rados_mon_op_timeout", seconds(timeout)},
		{"log_to_stderr", "false"},
		{"err_to_stderr", "false"},
		{"rbd_move_parent_to_trash_on_remove", "true"},
	}, more)
	if login.Key != "" {
		options = append(options, Option{"key", string(login.Key)})
	}
	r := route{strings.Join(monitors, ","), login.User, login.Key, fmt.Sprintf("%q", login.Options), timeout}
	lib, err := connectWithin(timeout, func() (library, error) {
		if lib := pool.take(r); lib != nil {
			return lib, nil
		}
		return connect(login.User, options)
	})
	if err != nil {
		return nil, whyNoConnection(err, login, monitors)
	}
	return &Client{library: lib, route: r}, nil
}

// connectWithin keeps to the timeout, which librados spends ten times over.
func connectWithin(timeout time.Duration, connect func() (library, error)) (library, error) {
	type result struct {
		lib library
		err error
	}
	done, abandoned := make(chan result), make(chan struct{})
	defer close(abandoned)
	go func() {
		lib, err := connect()
		select {
		case done <- result{lib, err}:
		case <-abandoned:
			if err == nil {
				lib.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.lib, r.err
	case <-clock.RealClock{}.After(timeout):
		return nil, syscall.ETIMEDOUT
	}
}

func seconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

// whyNoConnection explains a failure to sign in at monitors that answer.
func whyNoConnection(err error, login Login, monitors []string) error {
	var errno syscall.Errno
	if !errors.As(err, &errno) {
		return err
	}
	list := strings.Join(monitors, ", ")
	switch {
	case login.Key == "" && errno != syscall.ETIMEDOUT:
		return volume.Errorf(volume.ErrInvalid, "the Ceph cluster wants a key for client.%s: name a secret or a keyring", login.User)
	case errno == syscall.EINVAL && login.Key.AES256K():
		return volume.Errorf(volume.ErrUnsupported, "the key of client.%s has the type aes256k, which %s cannot read: install a newer one, or give the user a key of type aes", login.User, Version())
	case errno == syscall.EACCES || errno == syscall.EPERM:
		return volume.Errorf(volume.ErrInvalid, "the Ceph cluster refuses the key of client.%s: check the user and its secret", login.User)
	case errno == syscall.ETIMEDOUT:
		return volume.Errorf(volume.ErrUnavailable, "the Ceph monitors at %s answer but do not admit client.%s: its key is wrong, or they have no quorum", list, login.User)
	}
	return fmt.Errorf("connecting to the Ceph monitors at %s: %w", list, err)
}
