package conformance

import (
	"errors"
	"os"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
)

// wantSame requires that the backend describes a volume as Provision did.
func (v *subject) wantSame(r rule, call string, got volume.Volume) {
	r.require(got.Handle == v.Handle, "%s gave the handle %q for %q", call, got.Handle, v.Handle)
	r.require(got.Size == 0 || got.Size == v.Size, "%s gave %d bytes for a volume of %d", call, got.Size, v.Size)
	identifies.require(got.Identity == "" || got.Identity == v.Identity, "%s gave the identity %q for %q", call, got.Identity, v.Identity)
	tagsStay.require(got.Tags == v.Tags || got.Tags == volume.Tags{} || !v.made, "%s gave the tags %+v for %+v", call, got.Tags, v.Tags)
}

func testValidate(s *suite) {
	if !has[volume.Validator](s.first) {
		panic(absent("the plugin cannot look a volume up"))
	}
	u := s.mounted()
	found, err := u.lookUp(u.vol)
	validateLooks.must("Validate of a volume in use", err)
	u.vol.wantSame(validates, "Validate", found)
	u.survives(validateLooks, "after Validate")
}

func testList(s *suite) {
	known := []*subject{s.volume().vol}
	if s.can(volume.CanProvision) {
		known = append(known, s.create(s.draft("listed")))
	}
	// Two pages show that paging works, however much the backend holds.
	whole := s.first.list(0)
	for _, listed := range []map[string]volume.Volume{whole, s.first.list((len(whole) + 1) / 2)} {
		for _, v := range known {
			got, ok := listed[v.Handle]
			lists.require(ok, "the pages leave out %q", v.Handle)
			v.wantSame(lists, "List", got)
		}
	}
	if v := known[0]; v.made && has[volume.Tagger](s.first) {
		stranger := v.Volume
		stranger.Tags = s.tags("stranger")
		_ = tell(s.first, "SetTags", volume.Tagger.SetTags, volume.SetTagsRequest{Volume: stranger}) // it may refuse
		setTagsAims.require(s.first.list(0)[v.Handle].Tags.Name != stranger.Tags.Name, "SetTags with another token changed the tags")
		first := v.Tags
		for _, v.Tags = range []volume.Tags{{Token: first.Token, Name: s.prefix + "renamed", Origin: strings.ToUpper(first.Origin)}, first} {
			setsTags.must("SetTags", tell(s.first, "SetTags", volume.Tagger.SetTags, volume.SetTagsRequest{Volume: v.Volume}))
			got := s.first.list(0)[v.Handle].Tags
			setsTags.require(got == v.Tags, "after SetTags of %+v, List gave %+v", v.Tags, got)
		}
	}
}

func testCapacity(s *suite) {
	room, err := ask(s.first, "Capacity", volume.CapacityReporter.Capacity, volume.CapacityRequest{Spec: s.Options.Spec})
	hasRoom.must("Capacity", err)
	hasRoom.require(room.Unlimited || room.Available > 0 && (room.Total == 0 || room.Total >= room.Available), "the capacity %+v does not add up for a backend with room", room)
}

// testProvision repeats a token, and then a name.
func testProvision(s *suite) {
	u := s.mounted()
	size := filesystemSize(u.path())
	if !u.info.SizeNotEnforced && size != 0 {
		provisions.require(size >= s.Size/3, "a volume of %d bytes has a filesystem of %d", s.Size, size)
		if size > 2*u.vol.Size {
			s.note("the filesystem is larger than the volume, so its size may not be enforced")
		}
	}
	u.restart()
	sameToken.must("a repeated Provision", s.provision(u.vol))
	u.survives(sameToken, "after a repeated Provision")

	if !u.info.Ephemeral {
		u.to(created) // so that being in use does not protect it
	}
	twin := s.draft("data")
	prepares.must("Prepare", s.prepare(twin))
	if err := s.provision(twin); err != nil {
		otherToken.refuses("Provision of a taken name", err, volume.ErrConflict)
	} else if twin.Handle == u.vol.Handle {
		twin.made = false
		otherToken.require(false, "a second token with the same name got the volume %q too", twin.Handle)
	}
	if s.can(volume.CanDelete) {
		_ = s.deleteVolume(twin.unfinished()) // the case "delete" judges the answer
		if twin.made = twin.Handle != ""; twin.made {
			deletes.must("Delete", s.destroy(twin))
		}
		u.survives(otherToken, "after a volume of the same name was deleted")
	}
}

// testTwoVolumes has two volumes with like names side by side.
func testTwoVolumes(s *suite) {
	a := s.mounted()
	odd := s.draft("data2")
	odd.request.Size++
	b := s.first.use(s.create(odd))
	identifies.require(odd.Identity == "" || odd.Identity != a.vol.Identity, "two volumes have the identity %q", odd.Identity)
	b.to(attached)
	if b.ownsDevice() {
		connectFinds.must("Connect of a second volume", b.up(connected))
		connectFinds.require(b.device.Number != a.device.Number, "two volumes got the device %s", b.device.Path)
		b.checkUp(connected)
	}
	b.holds(mounts)
	a.survives(mounts, "after a write to another volume")

	if !a.info.Ephemeral {
		a.to(connected)
		b.to(connected)
	}
	var both sync.WaitGroup
	for _, u := range []*use{a, b} {
		both.Go(func() {
			s.catch(func() {
				inParallel.explains("with calls for another volume under way", func() {
					u.to(claimed)
					for l := connected; l <= claimed; l++ {
						repeat(u, l, true)
					}
					u.holds(inParallel)
				})
			})
		})
	}
	if both.Wait(); s.failed() {
		return
	}

	// The record of one volume's device now names the other's, as after a reuse of the name.
	b.to(connected)
	if own := b.device; b.ownsDevice() && own.Sequence != 0 {
		stale := own
		stale.Path, stale.Number = a.device.Path, a.device.Number
		b.device = stale
		connectFinds.must("Connect with a stale device name", b.up(connected))
		connectFinds.require(b.device.Number == own.Number, "Connect with a stale device name gave %s, which is another volume's", b.device.Path)
		b.device = stale
		disconnects.explains("with a stale device name", func() { b.to(created) })
	}
	b.to(created)
	s.discard(odd)
	a.survives(undoes, "after another volume was released and deleted")
}

func testDelete(s *suite) {
	u := s.mounted()
	v := u.vol
	if u.ownsDevice() || u.info.Local && !u.info.Ephemeral {
		deleteRefuses.refuses("Delete of a volume in use", s.deleteVolume(v.Volume), volume.ErrInUse, volume.ErrConflict)
		deleteSpares.explains("after a refused Delete", func() { u.to(created); u.holds(deleteSpares) })
	}
	u.to(created)
	s.wantDeleted(deletes, u, func() error { return s.deleteVolume(v.Volume) })
	u.restart()
	deletes.must("a repeated Delete", s.deleteVolume(v.Volume))
	for l := claimed; l > created; l-- {
		undoes.must(rungs[l].down+" of a volume that is gone", u.down(l))
	}
	if s.can(volume.CanSnapshot) && !u.info.Ephemeral {
		snapshotErrors.refuses("CreateSnapshot of a deleted volume", source{u}.newSnapshot().take())
	}
	s.unwind(&s.undo)
	s.dropShared()

	// The name is used again, and nothing of the old volume may show.
	u = s.mounted()
	u.to(created)
	err := s.deleteVolume(u.vol.unfinished())
	if errors.Is(err, volume.ErrUnsupported) {
		s.note("the plugin cannot delete by token")
	} else {
		cannotSearch.must("Delete by token", err)
		s.wantDeleted(deletesByToken, u, func() error { return nil })
	}
	s.dropShared()
}

// wantDeleted requires that the backend neither describes the volume nor serves its data.
func (s *suite) wantDeleted(r rule, u *use, remove func() error) {
	r.must("Delete", remove())
	s.unlisted(r, u.vol, "after Delete")
	if u.try(claimed) == nil {
		r.require(!exists(u.path(), sampleName), "after Delete, the volume still mounts and has its data")
	} else if u.ownsDevice() && u.device.Path != "" {
		connects.onDevice(u.device, os.O_RDONLY, func(d device) { r.require(d.isZero(), "after Delete, the volume still connects and has its data") })
	}
	undoes.explains("with the volume gone", func() { u.to(created) })
	if has[volume.Validator](u.node) {
		if _, err := u.lookUp(u.vol); err == nil && (u.warned.Load() || u.info.Ephemeral) {
			s.note("Validate cannot tell that a volume is gone")
		} else {
			validates.refuses("Validate of a deleted volume", err, volume.ErrNotFound)
		}
	}
}
