//go:build backends && ceph

package rbd_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestEachFaultHasItsError(t *testing.T) {
	for name, fault := range map[string]struct {
		change func(*rbd.Config)
		class  error
		says   string
	}{
		"dead monitor":   {func(c *rbd.Config) { c.Monitors, c.Timeout = []string{"192.0.2.1:1"}, time.Second }, volume.ErrUnavailable, "no Ceph monitor answers at 192.0.2.1:1"},
		"wrong key":      {func(c *rbd.Config) { c.AdminSecret = "user" }, volume.ErrInvalid, "refuses the key of client.admin"},
		"unknown user":   {func(c *rbd.Config) { c.AdminUser = "nobody" }, volume.ErrInvalid, "refuses the key of client.nobody"},
		"no key":         {func(c *rbd.Config) { c.AdminUser, c.AdminSecret = "admin", "" }, volume.ErrInvalid, "wants a key for client.admin"},
		"malformed key":  {func(c *rbd.Config) { c.AdminSecret = "malformed" }, volume.ErrInvalid, "secret malformed: the key is malformed"},
		"two candidates": {func(c *rbd.Config) { c.AdminSecret = "two-candidates" }, volume.ErrInvalid, `["a" "b"]`},
		"missing secret": {func(c *rbd.Config) { c.AdminSecret = "absent" }, volume.ErrInvalid, `no secret "absent"`},
		"missing pool":   {func(c *rbd.Config) { c.Pool = "absent" }, volume.ErrNotFound, `no pool "absent"`},
	} {
		t.Run(name, func(t *testing.T) {
			c := sharedCluster(t)
			faulty := config(c.Ceph)
			fault.change(&faulty)
			n := c.node("a").with(faulty)
			_, err := n.tryProvision(volume.ProvisionRequest{Size: mib})
			wantError(t, err, fault.class, fault.says)
			wantError(t, err, volume.ErrNoEffect)
			wantError(t, n.CheckHealth(t.Context(), volume.CheckHealthRequest{}), fault.class, fault.says)
			if strings.Contains(err.Error(), c.AdminKey[:20]) || errors.Is(fault.class, volume.ErrNotFound) != errors.Is(err, volume.ErrNotFound) {
				t.Fatalf("%q has a key, or passes for a missing image", err)
			}
		})
	}
}

func TestFullPool(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	c.newPool("small")
	c.run("ceph", "osd", "pool", "set-quota", "small", "max_bytes", "2M")
	small := config(c.Ceph)
	small.Pool, small.User, small.Secret = "small", "", ""
	n := c.node("a").with(small)
	v, spare := n.create(), n.create()
	room := func(want func(volume.Capacity) bool) func() bool {
		return func() bool {
			got, err := n.Capacity(t.Context(), volume.CapacityRequest{})
			return err == nil && got.Total == 2*mib && want(got)
		}
	}
	testenv.Eventually(t, "the capacity is the quota", room(func(c volume.Capacity) bool { return c.Available > mib }))

	must(t, writeSynced(n.connect(volume.ConnectRequest{Volume: v}).Path, strings.Repeat("x", mib)))
	c.run("ceph", "osd", "pool", "set-quota", "small", "max_objects", "1")
	testenv.Eventually(t, "the pool is full", room(func(c volume.Capacity) bool { return c.Available == 0 }))

	_, err := n.tryProvision(volume.ProvisionRequest{Size: mib})
	wantError(t, err, volume.ErrNoSpace, "pool small is full")
	_, err = n.Expand(t.Context(), volume.ExpandRequest{Volume: v, Size: 32 * mib})
	wantError(t, err, volume.ErrNoSpace)
	_, err = n.tryConnect(volume.ConnectRequest{Volume: spare})
	wantError(t, err, volume.ErrNoSpace)

	// The way out is to release and delete.
	killServers(t, n.host.Dir) // or it would wait out its timeout, for room to close the image
	n.disconnect(v)
	must(t, n.delete(v))
	must(t, n.delete(spare))
}

func TestProgramWithoutTheHook(t *testing.T) {
	c := sharedCluster(t)
	unhooked := config(c.Ceph)
	unhooked.Helper = rbd.Helper{}
	n := c.node("a").with(unhooked)
	v := n.create()
	_, err := n.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrUnsupported, "rbd.RunHelper")
	c.wantFree(v)
}
