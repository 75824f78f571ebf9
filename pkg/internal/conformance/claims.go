package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// view runs work on a further claim of a mounted volume.
func view(u *use, r rule, spec volume.MountSpec, work func(path string)) {
	path := u.s.scratch()
	r.must("SetUp", u.setUp(path, spec))
	work(path)
	tearsDown.must("TearDown", u.tearDown(path))
	tearsDown.require(mountsAt(path) == 0, "the claim's path is still mounted after TearDown")
}

func testClaims(s *suite) {
	u := s.mounted()
	view(u, setsUp, volume.MountSpec{}, func(path string) {
		u.write("for both claims")
		setsUp.wantSample(path, u.vol.seed)
	})
	tearsDown.explains("after another claim's TearDown", func() { u.holds(tearsDown) })

	const flags = unix.ST_NOEXEC | unix.ST_NOSUID | unix.ST_NODEV
	own := statFS(u.path()).Flags & flags
	view(u, claimFlags, volume.MountSpec{NoExec: true, NoSuid: true, NoDev: true}, func(path string) {
		claimFlags.require(statFS(path).Flags&flags == flags, "the claim's mount has only the flags %#x of %#x", statFS(path).Flags&flags, flags)
		claimFlags.require(statFS(u.path()).Flags&flags == own, "one claim's flags reached another claim")
	})

	full := s.scratch()
	need("writing a file", writeSample(full, "in the way"))
	hidesNothing.refuses("SetUp on a directory that holds a file", u.setUp(full, volume.MountSpec{}), volume.ErrConflict)
	hidesNothing.wantSample(full, "in the way")

	taken := s.scratch()
	mountStranger(taken)
	hidesNothing.refuses("SetUp on another filesystem's mount", u.setUp(taken, volume.MountSpec{}), volume.ErrConflict)
	_ = u.tearDown(taken) // it may refuse
	tearDownAims.require(mountsAt(taken) == 1, "TearDown unmounted another filesystem")

	u.to(connected)
	options := u.vol.MountOptions
	defer func() { u.vol.MountOptions = options }()
	u.vol.MountOptions = append(slices.Clone(options), "noexec")
	err := u.try(mounted)
	warned := u.warned.Load()
	if err == nil {
		err = u.try(claimed)
	}
	if err != nil {
		mountOptions.refuses("a mount with the option noexec", err, volume.ErrInvalid, volume.ErrUnsupported)
	} else if !warned && !u.warned.Load() {
		mountOptions.require(statFS(u.path()).Flags&unix.ST_NOEXEC != 0, "a volume with the mount option noexec has a claim without it")
	}
	u.to(connected)
}

func testSubPath(s *suite) {
	u := s.mounted()
	view(u, subPaths, volume.MountSpec{SubPath: "a/b"}, func(path string) {
		subPaths.require(!exists(path, sampleName), "a claim of a new sub-path shows the volume's root")
		subPaths.must("a write to the claim", writeSample(path, "part"))
	})
	subPaths.wantSample(filepath.Join(u.path(), "a/b"), "part")

	request := u.claim(s.scratch(), volume.MountSpec{SubPath: "misspelt"})
	request.SubPathExpected = true
	_, err := ask(u.node, "SetUp", volume.Mounter.SetUp, request)
	dataExpected.refuses("SetUp of a missing sub-path beside other data", err, volume.ErrConflict)
	dataExpected.require(!exists(u.path(), "misspelt") && strings.Contains(err.Error(), sampleName), "the sub-path was made, or the error does not name the file %q: %v", sampleName, err)

	dir, file := s.scratch(), volume.MountSpec{SubPath: sampleName}
	needsFile.refuses("SetUp of a file on a directory", u.setUp(dir, file), volume.ErrNeedsFile)
	point := filepath.Join(dir, sampleName)
	makePoint(point, true)
	needsFile.must("SetUp of a file on an empty file", u.setUp(point, file))
	needsFile.wantSample(dir, u.vol.seed)
	tearsDown.must("TearDown of a file", u.tearDown(point))

	outside, path := s.scratch(), s.scratch()
	need("writing a file", writeSample(outside, "outside"))
	link := filepath.Join(u.path(), "link")
	if err := os.Symlink(outside, link); err != nil {
		s.note("left out symbolic links, which the filesystem refuses")
		return
	}
	defer os.Remove(link)
	if u.setUp(path, volume.MountSpec{SubPath: "link"}) == nil { // the link may be resolved inside the volume
		staysInside.require(!exists(path, sampleName), "a claim of a symbolic link shows a directory of the host")
		tearsDown.must("TearDown", u.tearDown(path))
	}
}

func testOwner(s *suite) {
	u := s.mounted()
	// A bucket has no owners, and a share may squash root.
	given := filepath.Join(u.path(), "given")
	setsUp.must("a write to the claim", os.WriteFile(given, nil, 0o600))
	var stat unix.Stat_t
	if os.Chown(given, 70, 71) != nil || unix.Stat(given, &stat) != nil || stat.Uid != 70 {
		panic(absent("the filesystem keeps no owners"))
	}
	view(u, owns, volume.MountSpec{SubPath: "owned", Owner: &volume.Owner{UID: 70, GID: 71}, Mode: new(uint32(0o750))}, func(path string) {
		owns.wantOwner(path, 70, 71, 0o750)
	})
	view(u, groupOwns, volume.MountSpec{FSGroup: new(uint32(72))}, func(path string) {
		groupOwns.must("stat", unix.Stat(filepath.Join(path, "given"), &stat))
		groupOwns.require(stat.Gid == 72 && stat.Mode&0o060 == 0o060, "a file has the group %d and the mode %#o under FSGroup 72", stat.Gid, stat.Mode&0o7777)
	})
}

// testReadOnly has a reader beside a writer, and then a node with only readers.
func testReadOnly(s *suite) {
	u := s.mounted()
	view(u, claimReadOnly, volume.MountSpec{ReadOnly: true}, func(path string) {
		claimReadOnly.wantSample(path, u.vol.seed)
		claimReadOnly.wantReadOnly(path)
		claimReadOnly.must("a write through another claim", writeSample(u.path(), u.vol.seed))
	})
	if !u.offers(volume.SingleNodeReaderOnly) || u.info.Ephemeral {
		s.note("left out a read-only volume, which the plugin does not offer")
		return
	}
	u.to(created)
	copied := *u.vol
	copied.Access = volume.SingleNodeReaderOnly
	reader := u.use(&copied)
	reader.readOnly = true
	if reader.to(connected); reader.ownsDevice() {
		var first []byte
		connects.onDevice(reader.device, os.O_RDONLY, func(d device) { first = d.read(0, block) })
		if d, err := openDevice(reader.device, os.O_RDWR); err == nil {
			err = d.write(0, first)
			d.Close()
			deviceReadOnly.refuses("a write to a device that was connected read-only", err)
		}
	}
	if reader.to(mounted); reader.warned.Load() {
		s.note("the plugin warns that the global mount may not be read-only")
	} else if has[volume.DeviceMounter](u.node) {
		mountReadOnly.wantReadOnly(reader.globalPath())
	}
	reader.holds(keepsData)
	claimReadOnly.wantReadOnly(reader.path())
}

func testBlock(s *suite) {
	v := s.draft("block")
	v.Block, v.FS, v.MountOptions, v.MkfsOptions = true, "", nil, nil
	err := s.prepare(v)
	u := s.first.use(v)
	u.spec = volume.MountSpec{Owner: &volume.Owner{UID: 107, GID: 108}, Mode: new(uint32(0o660))}
	if err == nil {
		err = s.provision(v)
	}
	if err == nil {
		err = u.try(claimed)
	}
	// A plugin that makes no device itself may be unable to know this beforehand.
	if !u.ownsDevice() && isAny(err, volume.ErrInvalid, volume.ErrUnsupported) {
		panic(absent("the backend refuses raw block"))
	}
	rawBlock.must("making and claiming a raw block volume", err)
	owns.wantOwner(u.path(), 107, 108, 0o660)

	node := func() (id volume.Device) {
		var stat unix.Stat_t
		rawBlock.must("stat", unix.Stat(u.path(), &stat))
		return volume.Device{Path: u.path(), Number: uint64(stat.Rdev)} //nolint:unconvert // Rdev is narrower on some platforms
	}
	rawBlock.onDevice(node(), os.O_RDONLY, func(d device) {
		provisions.require(d.size >= v.Size, "the volume is said to have %d bytes, and its device has %d", v.Size, d.size)
		rawBlock.require(d.isZero(), "a new raw block volume does not read as zeros")
	})
	v.blank = false
	func() {
		file, err := os.OpenFile(u.path(), os.O_WRONLY, 0)
		rawBlock.must("opening the device", err)
		defer file.Close()
		_, err = file.Write(sample(v.ID))
		rawBlock.must("a write to the device", err)
		if has[volume.Freezer](u.node) {
			freezeFlushes.must("Freeze of a raw block volume", source{u}.freeze())
			dirty := isDirty(file)
			thaws.must("Thaw", source{u}.thaw())
			freezeFlushes.require(!dirty, "a write to a raw block volume is still only in memory after Freeze")
		}
	}()

	u.to(connected)
	u.spec = volume.MountSpec{ReadOnly: true}
	u.to(claimed)
	if d, err := openDevice(node(), os.O_RDWR); err == nil {
		err = d.write(0, sample("forbidden"))
		d.Close()
		claimReadOnly.refuses("a write to a read-only claim of a raw block volume", err)
	}
	rawBlock.onDevice(node(), os.O_RDONLY, func(d device) {
		keepsData.require(string(d.read(0, block)) == string(sample(v.ID)[:block]), "the device has lost what was written to it")
	})
}
