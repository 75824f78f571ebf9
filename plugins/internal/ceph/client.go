package ceph

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

var (
	// ErrChanged says that another client wrote to an object first.
	ErrChanged = errors.New("changed by another client")
	// ErrNoPool is a [volume.ErrNotFound] for a pool.
	ErrNoPool = volume.Errorf(volume.ErrNotFound, "no such pool")
	// ErrReplaced is a [volume.ErrNotFound] for an image whose name another has.
	ErrReplaced = volume.Errorf(volume.ErrNotFound, "replaced")
)

func missingPool(pool string) error {
	return volume.Errorf(ErrNoPool, "the Ceph cluster has no pool %q: create it, or name another", pool)
}

func fullPool(pool string) error {
	return volume.Errorf(volume.ErrNoSpace, "pool %s is full or over its quota: free space, or see 'ceph osd pool get-quota %[1]s'", pool)
}

// Client is a connection to a cluster, for one goroutine at a time.
type Client struct {
	library
	route route
}

// Find is Stat for the image that has the given identity, if that is not empty.
func (c *Client) Find(image Image, identity string) (ImageInfo, error) {
	if cluster, _ := ParseIdentity(identity); identity != "" && cluster != c.Cluster() {
		return ImageInfo{}, volume.Errorf(volume.ErrInvalid, "image %s is in cluster %s, but the monitors lead to cluster %s: correct them", image, cluster, c.Cluster())
	}
	info, err := c.Stat(image)
	if err == nil && identity != "" && info.Identity() != identity {
		return ImageInfo{}, volume.Errorf(ErrReplaced, "image %s is gone, and another now has its name: forget the volume and import that one", image)
	}
	return info, err
}

// command is a request to the monitors.
type command struct {
	Prefix    string `json:"prefix"`
	Format    string `json:"format"`
	Blocklist string `json:"blocklistop,omitempty"`
	Address   string `json:"addr,omitempty"`
	// Expire is in seconds, and must be written with a decimal point.
	Expire json.Number `json:"expire,omitempty"`
	Detail string      `json:"detail,omitempty"`
}

// ask decodes the first JSON value of the monitors' reply into result, if not nil.
func (c *Client) ask(request command, result any) error {
	request.Format = "json"
	encoded, err := json.Marshal(request)
	if err != nil {
		return err
	}
	reply, err := c.monitorCommand(encoded)
	switch {
	case errors.Is(err, syscall.EACCES), errors.Is(err, syscall.EPERM):
		return volume.Errorf(volume.ErrInvalid, "the Ceph user may not run '%s': give it the mon capability 'profile rbd'", request.Prefix)
	case errors.Is(err, syscall.ETIMEDOUT):
		return volume.Errorf(volume.ErrUnavailable, "the Ceph monitors do not answer '%s' (%w): see 'ceph status'", request.Prefix, err)
	case err != nil:
		return fmt.Errorf("ceph %s: %w", request.Prefix, err)
	case result == nil:
		return nil
	}
	return json.NewDecoder(bytes.NewReader(reply)).Decode(result)
}

// How long [Client.Evict] keeps a client out.
const (
	// Dead is for a client whose process or kernel has ended.
	Dead = time.Hour
	// MaybeAlive is for one that would write again once it is let back in.
	MaybeAlive = 5 * 365 * 24 * time.Hour
)

// Evict cuts one client off from the cluster, and then breaks its locks on the
// image, if that exists. An OSD refuses it before serving a call that
// begins afterwards.
func (c *Client) Evict(image Image, address string, duration time.Duration) error {
	if _, nonce, _ := strings.Cut(address, "/"); nonce == "" || nonce == "0" {
		return volume.Errorf(volume.ErrInvalid, "%q stands for a whole host, not one client: fence it by hand", address)
	}
	expire := json.Number(seconds(duration) + ".0")
	if err := c.ask(command{Prefix: "osd blocklist", Blocklist: "add", Address: address, Expire: expire}, nil); err != nil {
		return err
	}
	if listed, err := c.Blocklisted(address); err != nil {
		return err
	} else if !listed {
		return volume.Errorf(volume.ErrUnavailable, "the Ceph monitors agreed to blocklist %s, but do not list it, so it may still write: see 'ceph osd blocklist ls', and try again", address)
	}
	if err := c.awaitLatestMap(); err != nil {
		return err
	}
	info, err := c.Stat(image)
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	lockers, err := c.Lockers(info)
	for _, locker := range lockers {
		if locker.Address == address {
			err = errors.Join(err, c.BreakLock(info, locker))
		}
	}
	return err
}

// CheckMayEvict fails unless the user may do what [Client.Evict] does. It cuts
// nobody off: the monitors look at the user's rights first, and then refuse
// the address, which only has the shape that 'profile rbd' asks for.
func (c *Client) CheckMayEvict() error {
	err := c.ask(command{Prefix: "osd blocklist", Blocklist: "add", Address: "permission-check/1"}, nil)
	switch {
	case errors.Is(err, syscall.EINVAL):
		return nil
	case errors.Is(err, volume.ErrInvalid):
		return volume.Errorf(volume.ErrInvalid, "client.%s may not blocklist, so a volume could not be mounted again after a crash, nor taken over: give it the mon capability 'profile rbd'", c.route.user)
	}
	return err
}

// Blocklisted reports whether the client at address is cut off.
func (c *Client) Blocklisted(address string) (bool, error) {
	type entry struct{ Addr string }
	var entries []entry
	err := c.ask(command{Prefix: "osd blocklist ls"}, &entries)
	return slices.Contains(entries, entry{address}), err
}

// MonitorAddresses returns where the monitors speak a protocol, "v1" or "v2",
// in every address family. It is empty unless each monitor speaks it.
func (c *Client) MonitorAddresses(protocol string) ([]string, error) {
	var dump struct {
		Mons []struct {
			Public struct{ Addrvec []struct{ Type, Addr string } } `json:"public_addrs"`
		}
	}
	err := c.ask(command{Prefix: "mon dump"}, &dump)
	var addresses []string
	for _, monitor := range dump.Mons {
		before := len(addresses)
		for _, address := range monitor.Public.Addrvec {
			if address.Type == protocol {
				addresses = append(addresses, address.Addr)
			}
		}
		if len(addresses) == before {
			return nil, err
		}
	}
	return addresses, err
}

type poolDetail struct {
	Name  string `json:"pool_name"`
	Flags string `json:"flags_names"`
	Quota int64  `json:"quota_max_bytes"`
}

func (p poolDetail) full() bool { return slices.Contains(strings.Split(p.Flags, ","), "full") }

func (c *Client) pool(name string) (poolDetail, error) {
	var pools []poolDetail
	if err := c.ask(command{Prefix: "osd pool ls", Detail: "detail"}, &pools); err != nil {
		return poolDetail{}, err
	}
	for _, pool := range pools {
		if pool.Name == name {
			return pool, nil
		}
	}
	return poolDetail{}, missingPool(name)
}

// CheckRoom fails if one of the pools is missing or full. Empty names are skipped.
func (c *Client) CheckRoom(pools ...string) error {
	for _, name := range pools {
		if name == "" {
			continue
		}
		if pool, err := c.pool(name); err != nil {
			return err
		} else if pool.full() {
			return fullPool(name)
		}
	}
	return nil
}

// Capacity returns the room in a pool, after replication and within its quota.
func (c *Client) Capacity(name string) (volume.Capacity, error) {
	pool, err := c.pool(name)
	if err != nil {
		return volume.Capacity{}, err
	}
	var usage struct {
		Pools []struct {
			Name  string
			Stats struct {
				Stored    int64
				Available int64 `json:"max_avail"`
			}
		}
	}
	if err := c.ask(command{Prefix: "df"}, &usage); err != nil {
		return volume.Capacity{}, err
	}
	for _, p := range usage.Pools {
		total := p.Stats.Stored + p.Stats.Available
		if p.Name != name || total == 0 && !pool.full() {
			continue
		}
		if pool.Quota > 0 {
			total = min(total, pool.Quota)
		}
		if pool.full() {
			return volume.Capacity{Total: total}, nil
		}
		return volume.Capacity{Available: max(total-p.Stats.Stored, 0), Total: total}, nil
	}
	return volume.Capacity{}, volume.Errorf(volume.ErrUnavailable, "the Ceph cluster has no usage figures for pool %s yet: check that ceph-mgr runs", name)
}
