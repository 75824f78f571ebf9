package conformance

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"os"
	"slices"

	"github.com/berth-volumes/berth/pkg/volume"
)

// formatter is a use that works on the contents of its device.
type formatter struct{ *use }

func (u formatter) canFormat() bool { return u.ownsDevice() && has[volume.Formatter](u.node) }

func (u formatter) probe(id volume.Device) (volume.Contents, error) {
	return ask(u.node, "Probe", volume.Formatter.Probe, volume.ProbeRequest{Volume: u.vol.Volume, Device: id})
}

func (u formatter) contents() volume.Contents {
	found, err := u.probe(u.device)
	probes.must("Probe", err)
	return found
}

func (u formatter) format(v volume.Volume, id volume.Device) error {
	return tell(u.node, "Format", volume.Formatter.Format, volume.FormatRequest{Volume: v, Device: id})
}

// formatIfBlank leaves a volume that the configuration named with the filesystem that it has.
func (u formatter) formatIfBlank() {
	if !u.vol.blank || u.vol.Block || !u.canFormat() {
		return
	}
	if found := u.contents(); u.vol.made || found.FS == "" {
		blankIsZeros.require(found.Blank, "Probe of a new volume gave %+v", found)
		u.reformat()
	}
	u.vol.blank = false
}

// requireEmpty keeps a mistyped handle from costing a volume. The files of an earlier run do not count.
func requireEmpty(s *suite) {
	u := formatter{s.first.use(s.create(s.draft("data")))}
	if u.to(connected); u.canFormat() {
		found := u.contents()
		if rule("").require(found.Blank || found.FS != "", "it holds %s", cmp.Or(found.Foreign, "data")); found.Blank {
			return
		}
	}
	u.to(claimed)
	entries, err := os.ReadDir(u.path())
	need("listing its files", err)
	for _, entry := range entries {
		rule("").require(entry.Name() == "lost+found" || exists(u.path(), sampleName), "it holds %q", entry.Name())
	}
}

func (u formatter) reformat() {
	formats.must("Format", u.format(u.vol.Volume, u.device))
	found := u.contents()
	formats.require(!found.Blank && found.FS != "" && (u.vol.FS == "" || found.FS == u.vol.FS), "Probe after a Format as %q gave %+v", u.vol.FS, found)
	u.vol.seed = ""
}

// unmounted returns the shared volume with only its device, for a case that overwrites that.
func unmounted(s *suite) formatter {
	if !(formatter{s.volume()}).canFormat() {
		panic(absent("the plugin formats no device"))
	}
	u := formatter{s.mounted()}
	u.to(connected)
	return u
}

func (u formatter) overwrite(offset int64, data []byte) {
	connects.onDevice(u.device, os.O_RDWR, func(d device) { connects.must("a write to the device", d.write(offset, data)) })
}

// untouched requires that work leaves the device as it is.
func (u formatter) untouched(r rule, call string, work func()) {
	var before, after []byte
	connects.onDevice(u.device, os.O_RDONLY, func(d device) { before = d.excerpt() })
	work()
	connects.onDevice(u.device, os.O_RDONLY, func(d device) { after = d.excerpt() })
	r.require(bytes.Equal(before, after), "%s wrote to the device", call)
}

// makeForeign makes the device a swap area, which is nobody's filesystem.
func (u formatter) makeForeign() {
	header := make([]byte, 128<<10)
	binary.NativeEndian.PutUint32(header[1024:], 1)    // the version
	binary.NativeEndian.PutUint32(header[1028:], 1000) // the last page
	copy(header[block-10:], "SWAPSPACE2")
	u.overwrite(0, header)
}

// damage overwrites what lies between the superblocks of ext4 and xfs and that of btrfs.
func (u formatter) damage() {
	data := bytes.Repeat([]byte{0xa5}, 64<<10)
	connects.onDevice(u.device, os.O_RDONLY, func(d device) { copy(data, d.read(0, block)[:2048]) })
	u.overwrite(0, data)
}

func testFormat(s *suite) {
	u := unmounted(s)
	u.untouched(probes, "Probe", func() {
		found := u.contents()
		blankIsZeros.require(!found.Blank, "Probe takes a filesystem for blank")
	})
	gone := volume.Device{Path: s.scratch() + "/gone", Number: u.device.Number, Sequence: u.device.Sequence}
	_, err := u.probe(gone)
	probeFails.refuses("Probe of a device that is gone", err)

	if stale := u.device; stale.Sequence != 0 {
		stale.Sequence++
		u.untouched(checksDevice, "Format with another disk's sequence", func() {
			checksDevice.refuses("Format of a path that leads to another disk", u.format(u.vol.Volume, stale))
		})
	}

	u.damage()
	if err := u.up(mounted); err != nil { // not every filesystem minds
		mountDamaged.refuses("MountDevice of a damaged filesystem", err, volume.ErrNeedsRepair)
	}
	u.to(connected)

	u.makeForeign()
	u.untouched(mountForeign, "MountDevice of a swap area", func() {
		mountForeign.refuses("MountDevice of a swap area", u.up(mounted), volume.ErrUnsupported)
		u.to(connected)
	})
	u.overwrite(0, bytes.Repeat([]byte("unknown "), 16<<10))
	u.untouched(probes, "Probe", func() { blankIsZeros.require(!u.contents().Blank, "Probe takes unknown data for blank") })

	u.reformat()
	u.holds(formats)
	u.to(connected)
	before := openers(u.device)
	u.reformat()
	var stray []string
	formatEnds.require(eventually(func() bool {
		stray = slices.DeleteFunc(openers(u.device), func(pid string) bool { return slices.Contains(before, pid) })
		return len(stray) == 0
	}), "Format has returned, and the processes %v still have the device open", stray)
	u.to(claimed)
	formats.require(!exists(u.path(), sampleName), "a Format over a filesystem left its files")
}

func testRepair(s *suite) {
	u := unmounted(s)
	repair := func() error {
		_, err := ask(u.node, "Repair", volume.Repairer.Repair, volume.RepairRequest{Volume: u.vol.Volume, Device: u.device})
		return err
	}
	repairs.must("Repair of a sound filesystem", repair())
	u.survives(repairs, "after a Repair of a sound filesystem")

	u.to(connected)
	u.damage()
	if err := repair(); err != nil {
		repairFails.refuses("Repair of a damaged filesystem", err, volume.ErrNeedsRepair)
	} else {
		repairFails.explains("after a Repair of a damaged filesystem succeeded", func() { u.to(mounted) })
		u.to(connected)
	}

	u.makeForeign()
	u.untouched(repairForeign, "Repair of a swap area", func() { repairForeign.refuses("Repair of a swap area", repair(), volume.ErrUnsupported) })
	u.overwrite(0, make([]byte, 128<<10))
	u.reformat()
}

// scatter puts data at each of the device's spots but the first, and returns them all.
func (u formatter) scatter() (spots []int64) {
	connects.onDevice(u.device, os.O_RDWR, func(d device) {
		spots = d.spots()
		for _, offset := range spots[1:] {
			connects.must("a write to the device", d.write(offset, sample("scattered")[:block]))
		}
	})
	return spots
}

func testExtents(s *suite) {
	if !has[volume.ExtentLister](s.first) {
		panic(absent("the plugin does not tell where a device has data"))
	}
	u := unmounted(s)
	spots := u.scatter()
	extents, err := ask(u.node, "Extents", volume.ExtentLister.Extents, volume.ExtentsRequest{Volume: u.vol.Volume, Device: u.device})
	listsExtents.must("Extents", err)
	listsExtents.require(slices.IsSortedFunc(extents, func(a, b volume.Extent) int { return cmp.Compare(a.Offset, b.Offset) }), "the ranges are out of order: %v", extents)
	for _, offset := range spots[1:] {
		listsExtents.require(slices.ContainsFunc(extents, func(e volume.Extent) bool { return e.Offset <= offset && offset < e.Offset+e.Length }),
			"no range has the data at byte %d", offset)
	}
	u.reformat()
}

func testWipe(s *suite) {
	u := unmounted(s)
	last := slices.Max(u.scatter())
	wipes.must("Wipe", tell(u.node, "Wipe", volume.Wiper.Wipe, volume.WipeRequest{Volume: u.vol.Volume, Device: u.device}))
	connects.onDevice(u.device, os.O_RDONLY, func(d device) { wipes.require(d.isZero(), "the device still holds data after Wipe") })
	blankIsZeros.require(u.contents().Blank, "Probe does not take a wiped device for blank")

	doomed := u.vol.Volume
	doomed.MkfsOptions = []string{"--no-such-option"}
	if u.format(doomed, u.device) != nil {
		formatFails.require(u.contents().Blank, "a Format that mkfs refused left the device with data")
		u.overwrite(last, sample("at the end")[:block])
		blankIsZeros.require(!u.contents().Blank, "Probe takes a device with data at its end for blank")
	}
	u.reformat()
}
