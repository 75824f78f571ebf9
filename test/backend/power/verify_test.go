//go:build backends

package power

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// inspector is the workload that reads an unclaimed volume. Its claims end with the boot.
const inspector = "inspector"

// verify compares each of the caller's items with the journal, and carries on from what it finds.
func (c *caller) verify(last map[string]entry) error {
	exists, err := c.existing()
	if err != nil {
		return err
	}
	tookEffect := func(e entry) bool { return exists[e.Name] == (e.After != nil) }
	for name, e := range last {
		if other := last[e.With]; c.owns(name) && !e.Done && !other.Done && other.With == name && tookEffect(e) != tookEffect(other) {
			return fmt.Errorf("half of %q has happened: of %s and %s, these exist: %v", e.Operation, name, e.With, exists)
		}
	}
	settle := func(name string, found *item) error {
		e := last[name]
		e.Name = name
		if err := e.allows(found); err != nil {
			return err
		}
		c.items[name] = found
		return c.log.note(entry{Name: name, Operation: "verify", After: found, Done: true})
	}
	// What cannot be read in place is taken on trust, until the probe has shown it.
	expected := func(name string) *item {
		if !exists[name] {
			return nil
		}
		return cmp.Or(last[name].After, last[name].Before, &item{})
	}
	for _, name := range append(c.volumeNames(), c.scratchName(), c.probeName()) {
		found, err := c.inspect(name)
		if err == nil {
			err = settle(name, found)
		}
		if err == nil && last[name].Operation == "expand" {
			err = c.checkFilesystem(name)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range append(c.snapshotNames(), c.keptName()) {
		if err := settle(name, expected(name)); err != nil {
			return err
		}
	}
	return c.probeAll()
}

func (c *caller) owns(name string) bool { return strings.Contains(name, c.prefix+"-") }

// existing says which items exist.
func (c *caller) existing() (map[string]bool, error) {
	volumes, volumesErr := c.List(c.ctx, manager.ListRequest{})
	snapshots, snapshotsErr := c.ListSnapshots(c.ctx, manager.ListSnapshotsRequest{})
	kept, keptErr := c.kept()
	exists := map[string]bool{c.keptName(): kept != ""}
	for _, v := range volumes.Volumes {
		exists[v.Name] = true
	}
	for _, s := range snapshots.Snapshots {
		exists[s.Name] = true
	}
	return exists, errors.Join(volumesErr, snapshotsErr, keptErr)
}

// probeAll reads the kept volume and each snapshot, and leaves them as they were.
func (c *caller) probeAll() error {
	probe := c.probeName()
	remove := func() error {
		if c.items[probe] == nil {
			return nil
		} else if c.items[probe].Keeps {
			return c.keep("inspect", probe)
		}
		return c.delete(probe, "")
	}
	read := func(source string, made error) error {
		if made != nil {
			return made
		}
		found, err := c.inspect(probe)
		if err == nil {
			err = entry{Name: source, Operation: "inspect", After: c.items[probe], Done: true}.allows(found)
		}
		if c.items[probe] = found; err != nil {
			return err
		}
		return remove()
	}
	err := remove()
	if err == nil && c.items[c.keptName()] != nil {
		err = read(c.keptName(), c.bringBack("inspect", probe))
	}
	for _, name := range c.snapshotNames() {
		if err == nil && c.items[name] != nil {
			err = read(name, c.provision("inspect", c.items[name], manager.ProvisionRequest{Name: probe, FromSnapshot: name}))
		}
	}
	return err
}

// inspect returns what a volume is, or nil if there is none. It reads through every claim.
func (c *caller) inspect(name string) (found *item, err error) {
	v, err := c.Get(c.ctx, manager.GetRequest{Volume: name})
	if errors.Is(err, volume.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	found = &item{FS: c.fs, Size: v.Size, Class: v.Class, Label: v.Labels[labelKey], Keeps: v.KeepDeleted > 0}
	for _, claim := range v.Claims {
		found.Claims = append(found.Claims, claim.Workload)
	}
	slices.Sort(found.Claims)
	readers := found.Claims
	if len(readers) == 0 {
		if _, err := c.SetUp(c.ctx, manager.SetUpRequest{Volume: name, Workload: inspector, Until: manager.UntilReboot}); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, c.release(name, inspector)) }()
		readers = []string{inspector}
	}
	for i, workload := range readers {
		stamps, err := readStamps(c.dataPath(name, workload))
		if err != nil {
			return nil, err
		}
		if i > 0 && !slices.Equal(stamps, found.Stamps) {
			return nil, fmt.Errorf("the claims of %s show different data", name)
		}
		found.Stamps = stamps
	}
	if found.UUID, err = readUUID(v.Handle, c.fs); err != nil {
		return nil, err
	}
	return found, checkSize(v, c.claimPath(name, readers[0]))
}

// checkSize relies on each growth being a doubling.
func checkSize(v manager.Volume, path string) error {
	image, err := os.Stat(v.Handle)
	if err != nil {
		return err
	}
	var usage unix.Statfs_t
	if err := unix.Statfs(path, &usage); err != nil {
		return err
	}
	if room := int64(usage.Blocks) * usage.Bsize; image.Size() != v.Size || !v.Block && room <= v.Size/2 {
		return fmt.Errorf("the record of %s says %d bytes, the image has %d and the filesystem %d", v.Name, v.Size, image.Size(), room)
	}
	return nil
}

// checkFilesystem looks for what offline growth, which has no journal, may have broken.
func (c *caller) checkFilesystem(name string) error {
	v, err := c.Get(c.ctx, manager.GetRequest{Volume: name})
	if err != nil || c.fs != "ext4" || len(v.Claims) > 0 {
		return err
	}
	if out, err := exec.Command("e2fsck", "-fn", v.Handle).CombinedOutput(); err != nil {
		return fmt.Errorf("%s is damaged after its growth: %w\n%s", name, err, out)
	}
	return nil
}

func readUUID(image, filesystem string) (string, error) {
	offset, ok := map[string]int64{"ext4": 0x468, "xfs": 0x20, "btrfs": 0x10020}[filesystem]
	if !ok {
		return "", nil
	}
	file, err := os.Open(image)
	if err != nil {
		return "", err
	}
	defer file.Close()
	uuid := make([]byte, 16)
	_, err = file.ReadAt(uuid, offset)
	return hex.EncodeToString(uuid), err
}

func (c *caller) claimPath(name, workload string) string {
	return filepath.Join(c.root, "workloads", workload, "volumes/loop", name)
}

func (c *caller) dataPath(name, workload string) string {
	if c.fs == raw {
		return c.claimPath(name, workload)
	}
	return filepath.Join(c.claimPath(name, workload), loopnode.DataFile)
}

const blockSize = 4096

func block(stamp uint64) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, stamp), blockSize/8)
}

// writeLast writes the last of an item's stamps to its volume.
func (c *caller) writeLast(name, workload string, it *item, sync bool) error {
	file, err := os.OpenFile(c.dataPath(name, workload), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	last := len(it.Stamps) - 1
	if _, err := file.WriteAt(block(it.Stamps[last]), int64(last)*blockSize); err != nil || !sync {
		return err
	}
	return file.Sync()
}

// readStamps reads up to the first block that is empty or torn.
func readStamps(path string) (stamps []uint64, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data := make([]byte, blockSize)
	for {
		if _, err := io.ReadFull(file, data); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return stamps, nil
		} else if err != nil {
			return nil, err
		}
		stamp := binary.BigEndian.Uint64(data)
		if stamp == 0 || !bytes.Equal(data, block(stamp)) {
			return stamps, nil
		}
		stamps = append(stamps, stamp)
	}
}
