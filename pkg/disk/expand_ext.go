package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// growthMark stands in an ext superblock's "last mounted" field from a clean
// check until the end of offline growth, and any use of the filesystem
// overwrites it. So damage under the mark is that of an interrupted growth.
const growthMark = "berth: growing"

// afterGrowth lets e2fsck -p also make the resize inode anew (0x30), or drop
// what is left of it (0x2e, 0x2f). At any other damage it still stops.
const afterGrowth = `[problems]
0x00002e = {
	preen_ok = true
}
0x00002f = {
	preen_ok = true
}
0x000030 = {
	preen_ok = true
}
`

// dropResizeInode clears the inode that an interrupted growth leaves half
// written. It holds no data, and only reserves room for the table of groups.
func dropResizeInode(ctx context.Context, dev *device) error {
	_, err := debugfs(ctx, dev, "clri <7>") // if this fails, the check says what is wrong
	return err
}

// debugfs runs commands that write. Its status does not tell whether they worked.
func debugfs(ctx context.Context, dev *device, commands ...string) (outcome, error) {
	// -n: a bitmap that is yet to be mended must not keep it from opening the filesystem.
	script := tool{name: "debugfs", pkg: "e2fsprogs", args: []string{"-w", "-n", "-f", "-", toolDevice}, finish: true, input: strings.Join(commands, "\n") + "\n"}
	result, err := script.run(ctx, dev)
	return result, cmp.Or(err, dev.flush())
}

func (g growth) ext(ctx context.Context, c contents) error {
	const later = "it grows once its claims are released"
	if err := c.checkLimit(c.size); err != nil {
		return err
	}
	if err := g.dev.checkRoom("growth", superblock.ExtAt(c.head).GrowthCost(c.size)); err != nil {
		return err
	}
	if g.mounted == nil {
		return g.extOffline(ctx, c)
	}
	if !hasCapability(unix.CAP_SYS_RESOURCE) {
		return volume.Errorf(volume.ErrInUse, "%s cannot grow while mounted without CAP_SYS_RESOURCE: %s", c.Type, later)
	}
	err := g.resize(ctx, c)
	if err != nil && !errors.Is(err, volume.ErrUnsupported) && !errors.Is(err, volume.ErrNoSpace) {
		return volume.Errorf(volume.ErrInUse, "%s cannot grow while mounted (%s): %s", c.Type, err.Error(), later)
	}
	return err
}

// extOffline grows a filesystem without a journal to protect it. It never lets
// resize2fs move a file's blocks or an inode table, so whichever of its writes
// are lost, the files are intact and only bookkeeping is left to mend.
func (g growth) extOffline(ctx context.Context, c contents) error {
	if superblock.ExtAt(c.head).Clustered() {
		return volume.Errorf(volume.ErrUnsupported, "resize2fs does not safely grow a filesystem with bigalloc: grow it while mounted, with CAP_SYS_RESOURCE")
	}
	if err := awaitExclusive(ctx, g.dev.Device); err != nil {
		return err
	}
	if err := preen(ctx, g.vol, g.dev, c, "-f"); err != nil { // resize2fs insists
		return err
	}
	if err := g.change(ctx, "tune2fs", "-M", growthMark); err != nil {
		return err
	}
	c, err := g.dev.readEnds() // a replay of the journal may have changed it
	if err == nil && c.isExt() && superblock.ExtAt(c.head).Outgrows(c.size) {
		err = g.spreadDescriptors(ctx, c)
	}
	if err != nil {
		return err
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "growing the filesystem"})
	if err := g.resize(ctx, c); err != nil {
		return err
	}
	// Some layouts, such as sparse_super2 with meta_bg, come out with a wrong bitmap.
	if err := preen(ctx, g.vol, g.dev, c, "-f"); err != nil {
		return err
	}
	return g.change(ctx, "tune2fs", "-M", "")
}

// spreadDescriptors turns on meta_bg, as the kernel does when it grows a mounted
// filesystem this far. New groups then describe themselves, and the table at
// the start need not grow over what lies behind it.
func (g growth) spreadDescriptors(ctx context.Context, c contents) error {
	// A superblock is written field by field, and this one must precede the feature.
	result, err := debugfs(ctx, g.dev, fmt.Sprint("ssv first_meta_bg ", superblock.ExtAt(c.head).DescriptorBlocks(c.Size)))
	if err != nil {
		return err
	}
	if c, err = g.dev.readEnds(); err != nil {
		return err
	} else if !c.isExt() || !superblock.ExtAt(c.head).ReadyToSpread() {
		return result.failure("debugfs")
	}
	// State 3 asks for the check that frees the reserved blocks.
	if result, err = debugfs(ctx, g.dev, "ssv state 3", "ssv reserved_gdt_blocks 0", "feature -resize_inode meta_bg"); err != nil {
		return err
	}
	if c, err = g.dev.readEnds(); err != nil {
		return err
	} else if !c.isExt() || superblock.ExtAt(c.head).Outgrows(c.size) {
		return result.failure("debugfs")
	}
	return preen(ctx, g.vol, g.dev, c, "-f")
}

// change runs a program of e2fsprogs to its end, and makes its work durable.
func (g growth) change(ctx context.Context, name string, args ...string) error {
	result, err := tool{name: name, pkg: "e2fsprogs", args: append(args, toolDevice), finish: true}.run(ctx, g.dev)
	if err == nil && result.status != 0 {
		return result.failure(name)
	}
	return cmp.Or(err, g.dev.flush())
}

func (g growth) resize(ctx context.Context, c contents) error {
	runner := &resizeRunner{Interface: exec.New(), run: func(t tool) (outcome, error) {
		result, err := t.run(ctx, g.dev)
		return result, cmp.Or(err, c.checkToolFeatures(t, result))
	}}
	if _, err := mount.NewResizeFs(runner).Resize(toolDevice, ""); err != nil {
		return cmp.Or(runner.err, err)
	}
	return g.dev.flush()
}

// resizeRunner has the resizer's programs run as tools, on the verified descriptor.
type resizeRunner struct {
	exec.Interface
	run func(tool) (outcome, error)
	// err is the last failure, whose class the resizer would drop.
	err error
}

func (r *resizeRunner) Command(name string, args ...string) exec.Cmd {
	// A resize2fs that is killed halfway leaves damage behind.
	t := tool{name: name, pkg: "e2fsprogs", args: args, finish: true}
	if name == "blkid" {
		t.pkg = "util-linux"
	}
	return resizeCommand{r.Interface.Command(name, args...), r, t}
}

type resizeCommand struct {
	exec.Cmd
	runner *resizeRunner
	tool   tool
}

func (c resizeCommand) CombinedOutput() ([]byte, error) {
	result, err := c.runner.run(c.tool)
	if err == nil && result.status != 0 {
		err = result.failure(c.tool.name)
	}
	c.runner.err = err
	return []byte(result.output), err
}
