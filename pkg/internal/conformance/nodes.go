package conformance

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// peer returns a second node, or nil if the backend takes it for the first.
func (s *suite) peer() *node {
	n := s.newNode(s.prefix+"peer", "second")
	s.later(n.close)
	if n.info.NodeID != "" && n.info.NodeID == s.first.info.NodeID {
		return nil
	}
	return n
}

func (s *suite) needPeer() *node {
	n := s.peer()
	if n == nil {
		panic(absent("the backend knows this machine as one node, whatever its name"))
	}
	return n
}

// keptOut requires that a second writer is refused while the holder has the volume.
// It reports whether the second node can reach the volume at all.
func keptOut(holder, rival *use) (reaches bool) {
	holder.vol.contested = true
	defer func() { holder.vol.contested = false }()
	r := connectFinds
	if has[volume.Attacher](rival.node) {
		r = attachRefuses
	}
	err := rival.try(attached)
	refusedGrant := err != nil
	if err == nil {
		err = rival.try(connected)
	}
	if reaches = !rival.info.Local || !errors.Is(err, volume.ErrNotFound); reaches {
		r.refuses("a second node's Attach and Connect of a volume that has a writer", err, volume.ErrConflict)
		named := func(name string) bool { return name != "" && strings.Contains(err.Error(), name) }
		r.require(!refusedGrant || slices.ContainsFunc([]string{holder.host.Node, holder.info.NodeID}, named), "the refusal does not name the holder: %v", err)
	}
	undoes.explains("on a node that was refused the volume", func() {
		rival.at = connected
		rival.to(created)
	})
	return reaches
}

// locks reports whether the plugin has to keep a second writer out.
func locks(u *use) bool {
	return (u.ownsDevice() || has[volume.Attacher](u.node)) && u.vol.Access != volume.MultiNodeMultiWriter
}

func testSecondNode(s *suite) {
	second := s.needPeer()
	a := s.mounted()
	b := second.use(a.vol)
	if !locks(a) && (a.info.Local || a.info.Ephemeral) {
		panic(absent("the plugin's volumes are on one node"))
	} else if !locks(a) {
		s.note("the plugin has no lock, so only a cluster keeps a second writer out")
	} else if !keptOut(a, b) {
		panic(absent("a second node cannot reach this node's volumes"))
	} else {
		blame := undoes
		if has[volume.Attacher](a.node) {
			blame = detachSpares
		}
		blame.explains("after a second node undid its refused steps", func() {
			keptOut(a, b)
			connects.must("the holder's Connect", a.up(connected))
			a.survives(blame, "on the holder")
		})
	}
	if !a.info.Local {
		_, err := second.lookUp(a.vol)
		validateLooks.must("Validate on another node than the holder", err)
		if s.can(volume.CanList) {
			_, listed := second.list(0)[a.vol.Handle]
			lists.require(listed, "on another node, List leaves out %q", a.vol.Handle)
		}
	}
	if a.ownsDevice() && a.vol.made && s.can(volume.CanDelete) {
		err := tell(second, "Delete", volume.Deleter.Delete, volume.DeleteRequest{Volume: a.vol.Volume})
		deleteRefuses.refuses("Delete of a volume that another node has connected", err, volume.ErrInUse, volume.ErrConflict)
	}

	tenure := a.device.Tenure
	a.to(created)
	succeeds(b, "after the first node released the volume")
	b.holds(keepsData)
	b.write("from the second node")
	b.to(created)
	succeeds(a, "after the second node released the volume")
	tenureEnds.require(tenure == "" || a.device.Tenure != tenure, "the tenure is still %q after another node wrote to the volume", tenure)
	a.holds(keepsData)
}

// succeeds connects a volume that another node has just given up.
func succeeds(u *use, when string) {
	detaches.explains(when, func() { u.to(attached) })
	disconnects.explains(when, func() { u.to(connected) })
}

const nameWasTaken = "another program took the device's name first"

// reboot takes away what a reboot does: the plugin's memory, the mounts and a loop
// device, whose name then goes to another disk. Any other device can only be disconnected.
func reboot(u *use) (squatter volume.Device) {
	setsUp.must("syncing the claim", onDir(u.path(), unix.Syncfs))
	u.close()
	u.plugin = nil
	defer u.restart()
	rule("").require(unmountUnder(u.path()) && unmountUnder(u.globalPath()), "the volume cannot be unmounted for a reboot")
	if device := u.device; dropLoop(device) {
		if squatter = u.s.squat(device); squatter.Path == "" {
			u.s.note(nameWasTaken)
		}
	} else if device.Path != "" {
		u.restart()
		disconnects.must("Disconnect", u.down(connected))
		u.forget(connected) // the lock went too, which a plugin would take for a fence
		u.close()
		u.plugin = nil
		u.s.note("the device was disconnected, as only a loop device can be made to vanish")
	}
	unmountUnder(u.dir)
	u.global, u.device = volume.GlobalMount{}, volume.Device{Tenure: u.device.Tenure, Context: u.device.Context}
	if u.info.Ephemeral {
		u.vol.seed = ""
	}
	return squatter
}

// testReboot comes back from one reboot, and releases the volume after another.
func testReboot(s *suite) {
	second := s.peer()
	u := s.mounted()
	squatter := reboot(u)
	if second != nil && has[volume.Attacher](u.node) && locks(u) {
		grantLasts.explains("after the holder's reboot", func() { keptOut(u, second.use(u.vol)) })
	}
	blame := restores
	if has[volume.Attacher](u.node) {
		blame = grantLasts
	}
	blame.must("Connect after a reboot, with no new Attach,", u.up(connected))
	connectFinds.require(squatter.Path == "" || u.device.Number != squatter.Number, "after a reboot, Connect gave %s, which is now another disk", squatter.Path)
	u.at = connected
	restores.explains("after a reboot", func() { u.holds(restores) })

	squatter = reboot(u)
	undoes.explains("after a reboot", func() { u.to(created) })
	undoes.require(squatter.Path == "" || deviceExists(squatter), "after a reboot, Disconnect removed %s, which is now another disk", squatter.Path)
	if second != nil && locks(u) {
		if b := second.use(u.vol); !b.info.Local || !errors.Is(b.try(connected), volume.ErrNotFound) {
			b.to(created)
			succeeds(b, "after the first node rebooted and released the volume")
		}
	}
}

// testFence has one node take the volume over, and the other fence it to get it back.
func testFence(s *suite) {
	second := s.needPeer()
	v := s.create(s.draft("fenced"))
	a, b := s.first.use(v), second.use(v)
	if !locks(a) || v.Access.MultiNode() {
		panic(absent("the access mode lets several nodes have the volume"))
	}
	a.to(connected)
	v.blank, v.contested = false, true
	mark := func(u *use, seed string) error {
		if !u.ownsDevice() {
			return nil
		}
		d, err := openDevice(u.device, os.O_RDWR)
		if err != nil {
			return err
		}
		defer d.Close()
		return d.write(0, sample(seed))
	}
	cutOff := func(r rule, old, holder *use, seed string) {
		if _ = mark(old, "too late"); holder.ownsDevice() { // it may fail, or go nowhere
			r.onDevice(holder.device, os.O_RDONLY, func(d device) {
				got := d.read(0, block)
				r.require(bytes.Equal(got, sample(seed)[:block]), "the new holder reads %.20q, and the old one last wrote %q while it had the volume", got, seed)
			})
		}
	}
	connects.must("a write to the device", mark(a, "first"))

	b.takeOver = true
	takesOver.explains("in a take-over", func() { b.to(connected) })
	b.takeOver = false
	cutOff(takesOver, a, b, "first")
	if a.ownsDevice() {
		connectFenced.refuses("Connect on a node that the volume was taken from", a.up(connected), volume.ErrFenced)
	}
	undoes.explains("on a node that the volume was taken from", func() {
		a.to(created)
		undoes.must("the new holder's write", mark(b, "second"))
	})

	fence := func() error {
		return tell(a.node, "Fence", volume.Fencer.Fence, volume.FenceRequest{
			Volume: v.Volume, Node: b.host.Node, NodeID: b.info.NodeID, Attachment: b.attachment, Device: b.device,
		})
	}
	fences.must("Fence", fence())
	fences.explains("after Fence", func() { a.to(connected) })
	cutOff(fences, b, a, "second")
	fenceRepeats.must("Fence of a holder that is gone", fence())
	fenceAims.must("the new holder's Connect, after the old one was fenced again,", a.up(connected))
	fenceAims.must("the new holder's write, after the old one was fenced again,", mark(a, "third"))
}
