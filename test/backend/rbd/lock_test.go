//go:build backends && ceph

package rbd_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	librbd "github.com/ceph/go-ceph/rbd"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// withAndWithoutExclusiveLock runs a test on both kinds of image.
func withAndWithoutExclusiveLock(t *testing.T, test func(t *testing.T, c *cluster, a, b *node, v volume.Volume)) {
	kinds := []string{"layering", "layering,exclusive-lock,object-map"}
	if rig.InGuest() {
		kinds = kinds[:1] // TestDeviceMovesBetweenRoots takes over the other kind
	}
	for _, features := range kinds {
		t.Run(features, func(t *testing.T) {
			c := sharedCluster(t)
			a := c.node("a")
			test(t, c, a, c.node("b"), a.create("imageFeatures", features))
		})
	}
}

func TestDeviceTakeOver(t *testing.T) {
	withAndWithoutExclusiveLock(t, func(t *testing.T, c *cluster, a, b *node, v volume.Volume) {
		neighbour := a.connect(volume.ConnectRequest{Volume: a.create()})
		old := a.connect(volume.ConnectRequest{Volume: v})
		must(t, writeSynced(old.Path, "synced by a"))

		_, err := b.tryConnect(volume.ConnectRequest{Volume: v})
		wantError(t, err, volume.ErrConflict, "node a", old.Context["client"])
		if !slices.Contains(volume.Remedies(err), volume.Remedy{Action: volume.DoTakeOver}) {
			t.Fatalf("%q does not offer a take-over", err)
		}
		wantError(t, err, volume.ErrNoEffect)
		b.disconnect(v)
		wantError(t, b.delete(v), volume.ErrInUse, "node a")
		must(t, writeSynced(old.Path, "synced by a, twice"))

		bystander := inspect(t, c.Ceph)
		_, leave := bystander.open(v, true)
		taken := b.connect(volume.ConnectRequest{Volume: v, TakeOver: true})
		leave()
		if writeSynced(old.Path, "written too late") == nil {
			t.Fatal("the old writer's fsync succeeded")
		}
		wantText(t, taken.Path, "synced by a, twice")
		must(t, writeSynced(taken.Path, "synced by b"))
		must(t, writeSynced(neighbour.Path, "the node's other images work on"))
		if until := c.blocklistedUntil(old.Context["client"]); until < strconv.Itoa(time.Now().Year()+2) || c.blocklisted(bystander.address()) {
			t.Fatalf("the old writer is out until %q, or a bystander was fenced", until)
		}

		_, err = a.tryConnect(volume.ConnectRequest{Volume: v, Previous: old})
		wantError(t, err, volume.ErrFenced, "node b")
		a.disconnect(v)
		must(t, writeSynced(taken.Path, "b keeps it"))
		_, err = a.tryConnect(volume.ConnectRequest{Volume: v})
		wantError(t, err, volume.ErrConflict, "node b")
		b.disconnect(v)
		c.wantFree(v)
		a.wantStored(v, "b keeps it")
	})
}

func TestStaysLostAfterReboot(t *testing.T) {
	c := sharedCluster(t)
	a, b := c.node("same-name"), c.node("same-name")
	v := a.create()
	previous := a.reboot(v, a.connect(volume.ConnectRequest{Volume: v}))
	_, err := b.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrConflict, "node same-name")
	wantError(t, b.delete(v), volume.ErrInUse)

	b.connect(volume.ConnectRequest{Volume: v, TakeOver: true})
	_, err = a.tryConnect(volume.ConnectRequest{Volume: v, Previous: previous})
	wantError(t, err, volume.ErrFenced)
	b.disconnect(v)
	_, err = a.tryConnect(volume.ConnectRequest{Volume: v, Previous: previous})
	wantError(t, err, volume.ErrFenced, "free again")
	c.wantFree(v)
	if back := a.connect(volume.ConnectRequest{Volume: v, Previous: previous, TakeOver: true}); back.Tenure == previous.Tenure {
		t.Fatal("the tenure outlasted another node's")
	}
}

func TestOwnDeadLock(t *testing.T) {
	withAndWithoutExclusiveLock(t, func(t *testing.T, c *cluster, a, _ *node, v volume.Volume) {
		device := a.connect(volume.ConnectRequest{Volume: v})
		must(t, writeSynced(device.Path, "before"))
		previous := a.reboot(v, device)

		// Connect does not wait for a dead client's watch to lapse: it would refuse.
		device = a.connect(volume.ConnectRequest{Volume: v, Previous: previous})
		if device.Tenure != previous.Tenure || !c.blocklisted(previous.Context["client"]) {
			t.Fatalf("retook %+v as %+v, or left its client alone", previous, device)
		}
		wantText(t, device.Path, "before")
		must(t, writeSynced(device.Path, "after"))

		a.reboot(v, device)
		a.disconnect(v)
		c.wantFree(v)
		must(t, a.delete(v))
	})
}

func TestStrangerDuringRebootEndsTenure(t *testing.T) {
	c := sharedCluster(t)
	a := c.node("a")
	v := a.create()
	previous := a.reboot(v, a.connect(volume.ConnectRequest{Volume: v}))
	stranger := inspect(t, c.Ceph)
	_, leave := stranger.open(v, true)
	_, err := a.tryConnect(volume.ConnectRequest{Volume: v, Previous: previous})
	wantError(t, err, volume.ErrConflict, stranger.address())
	_, err = c.node("b").tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrConflict, "node a")
	leave()
	if a.connect(volume.ConnectRequest{Volume: v, Previous: previous}).Tenure == previous.Tenure {
		t.Fatal("the tenure outlasted another client's visit")
	}
}

func TestHolderThatIsNotBerth(t *testing.T) {
	for name, holder := range map[string]struct {
		features string
		lock     func(*cluster, volume.Volume, *librbd.Image)
		named    string
	}{
		"watcher": {"layering", func(*cluster, volume.Volume, *librbd.Image) {}, "client."},
		"kubelet": {"layering", func(c *cluster, v volume.Volume, _ *librbd.Image) {
			c.run("rbd", "lock", "add", v.Handle, "kubelet_lock_magic_worker-7")
		}, "kubelet_lock_magic_worker-7"},
		"exclusive": {"layering,exclusive-lock", func(c *cluster, _ volume.Volume, image *librbd.Image) {
			must(c.t, image.LockAcquire(librbd.LockModeExclusive))
		}, "auto "},
	} {
		t.Run(name, func(t *testing.T) {
			c := sharedCluster(t)
			n := c.node("a")
			v := n.create("imageFeatures", holder.features)
			stranger := inspect(t, c.Ceph)
			must(t, stranger.conn.SetConfigOption("rbd_cache", "false"))
			image, _ := stranger.open(v, true)
			holder.lock(c, v, image)
			_, err := image.WriteAt([]byte("the stranger's"), 0)
			must(t, err)

			_, err = n.tryConnect(volume.ConnectRequest{Volume: v})
			wantError(t, err, volume.ErrConflict, stranger.address(), holder.named)
			wantError(t, n.delete(v), volume.ErrInUse, stranger.address())
			n.disconnect(v)

			device := n.connect(volume.ConnectRequest{Volume: v, TakeOver: true})
			if _, err = image.WriteAt([]byte("too late"), 0); err == nil {
				t.Fatal("the stranger can still write")
			}
			wantText(t, device.Path, "the stranger's")
			must(t, writeSynced(device.Path, "ours"))
			n.disconnect(v)
			c.wantFree(v)
		})
	}
}

func TestTakeOverDoesNotGuessAmongWatchers(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	first, second := inspect(t, c.Ceph), inspect(t, c.Ceph)
	first.open(v, true)
	second.open(v, true)
	_, err := n.tryConnect(volume.ConnectRequest{Volume: v, TakeOver: true})
	wantError(t, err, volume.ErrConflict, first.address(), second.address())
	if c.blocklisted(first.address()) || c.blocklisted(second.address()) {
		t.Fatal("a watcher was fenced on a guess")
	}
}

func TestMirroringIsNoHolder(t *testing.T) {
	c := emptyCluster(t)
	n := c.node("a")
	v := n.create()
	c.run("rbd", "mirror", "pool", "enable", "rbd", "image")
	c.run("rbd", "mirror", "image", "enable", v.Handle, "snapshot")
	c.open(v, true) // watches, as rbd-mirror does
	n.store(v, "mirrored")
}

func TestOneOfManyRacersWins(t *testing.T) {
	c := sharedCluster(t)
	v := c.node("maker").create()
	results := make([]error, 5)
	var racers sync.WaitGroup
	for i := range results {
		n := c.node(fmt.Sprint("racer-", i))
		racers.Go(func() { _, results[i] = n.tryConnect(volume.ConnectRequest{Volume: v}) })
	}
	racers.Wait()
	for _, err := range results {
		if err != nil && !errors.Is(err, volume.ErrConflict) {
			t.Error(err)
		}
	}
	if got := devices(v); len(got) != 1 {
		t.Fatalf("the racers have the devices %v: %v", got, results)
	}
}

func TestFence(t *testing.T) {
	c := sharedCluster(t)
	a, b := c.node("a"), c.node("b")
	v := a.create()
	fence := func(node string, device volume.Device) {
		t.Helper()
		must(t, b.Fence(t.Context(), volume.FenceRequest{Volume: v, Node: node, Device: device}))
	}
	wantCutOff := func(device volume.Device) {
		t.Helper()
		if writeSynced(device.Path, "too late") == nil {
			t.Fatal("a fenced node can write")
		}
		c.wantFree(v)
		a.disconnect(v)
	}

	recorded := a.connect(volume.ConnectRequest{Volume: v})
	fence("a", recorded)
	wantCutOff(recorded)

	// A late fence must not hit the next holder, even on the same node.
	next := a.connect(volume.ConnectRequest{Volume: v})
	fence("a", recorded)
	fence("someone-else", volume.Device{})
	must(t, writeSynced(next.Path, "unharmed"))
	fence("a", volume.Device{})
	wantCutOff(next)

	// The record is from before the holder's reboot.
	previous := a.reboot(v, a.connect(volume.ConnectRequest{Volume: v}))
	current := a.connect(volume.ConnectRequest{Volume: v, Previous: previous})
	fence("a", previous)
	wantCutOff(current)

	must(t, a.delete(v))
	fence("a", recorded)
}

func TestReadersKeepWritersOut(t *testing.T) {
	c := sharedCluster(t)
	writer, a, b := c.node("writer"), c.node("a"), c.node("b")
	v := writer.create()
	reading := volume.ConnectRequest{Volume: v, ReadOnly: true}
	onA, onB := a.connect(reading), b.connect(reading)
	if again := a.connect(reading); again.Sequence != onA.Sequence {
		t.Fatalf("a reader's device %+v became %+v", onA, again)
	}
	_, err := writer.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrConflict, "reader node")
	wantError(t, writer.delete(v), volume.ErrInUse, "read by node")

	must(t, writer.Fence(t.Context(), volume.FenceRequest{Volume: v, Node: "b", Device: onB}))
	wantText(t, onA.Path, "\x00")
	writer.connect(volume.ConnectRequest{Volume: v, TakeOver: true})
	if !c.blocklisted(onA.Context["client"]) || !c.blocklisted(onB.Context["client"]) {
		t.Fatal("a reader can go on under the writer")
	}
	reading.Previous = onA
	_, err = a.tryConnect(reading)
	wantError(t, err, volume.ErrFenced, "node writer")
	for _, n := range []*node{a, b, writer} {
		n.disconnect(v)
	}
	c.wantFree(v)
}

func TestReaderWhoMayNotWrite(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	n.store(v, "public")
	keyring := filepath.Join(testenv.Dir(t), "keyring")
	c.run("ceph", "auth", "get-or-create", "client.reader", "mon", "profile rbd", "osd", "profile rbd-read-only pool=rbd", "-o", keyring)
	v.Spec = params("userId", "reader", "keyring", keyring)
	device := n.connect(volume.ConnectRequest{Volume: v, ReadOnly: true})
	if again := n.connect(volume.ConnectRequest{Volume: v, ReadOnly: true, Previous: device}); again.Sequence != device.Sequence {
		t.Fatalf("a reader's device %+v became %+v", device, again)
	}
	wantText(t, device.Path, "public")
	n.disconnect(v)
}

func TestBlocklistedByHand(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	device := n.connect(volume.ConnectRequest{Volume: v})
	c.run("ceph", "osd", "blocklist", "add", device.Context["client"])
	_, err := n.tryConnect(volume.ConnectRequest{Volume: v, Previous: device})
	wantError(t, err, volume.ErrFenced, "blocklist")
	n.disconnect(v)
	c.wantFree(v)
}
