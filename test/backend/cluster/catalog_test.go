//go:build backends && ceph

package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func wantCapacity(t *testing.T, path string, above int64) {
	t.Helper()
	var fs syscall.Statfs_t
	check(t, syscall.Statfs(path, &fs))
	if size := int64(fs.Blocks) * fs.Bsize; size <= above {
		t.Fatalf("the filesystem has %d bytes, want more than %d", size, above)
	}
}

func TestAVolumeMadeOnOneNodeServesAll(t *testing.T) {
	inTurn(t)
	for _, agents := range []bool{false, true} {
		t.Run(fmt.Sprint("agents=", agents), func(t *testing.T) {
			testenv.RequireTools(t, "mkfs.xfs")
			f := newFleet(t, onCeph(t), patient)
			a, b, c := f.a, f.b, f.c
			if agents {
				f.startAgents(a, b, c)
			}
			// Unlike ext4, xfs grows while mounted even without CAP_SYS_RESOURCE.
			a.do("create db --size 320Mi --fs xfs")
			b.do("create db --size 320Mi --fs xfs")
			b.refuse("create db --size 64Mi", "exists with other settings")
			handle := c.record("db").Handle

			path := b.do("mount db --workload web")
			putData(t, path, "from b")
			f.awaitHolders("db", "b web@b")
			if listed := c.do("ls"); !regexp.MustCompile(`(?m)^db +disk .* in-use +b +web$`).MatchString(listed) {
				t.Fatalf("ls on another node:\n%s", listed)
			}
			wantText(t, a.do("show db"), "b (epoch 1)", "web", path)
			a.refuse("mount db --workload job", "node b holds it", "--take-over")
			c.refuse("delete db", "node b holds it")
			if agents {
				c.do("expand db --size 512Mi")
				wantCapacity(t, path, 320<<20)
			} else {
				c.refuse("expand db --size 512Mi", "node b holds it and runs no agent")
			}

			b.do("unmount db --workload web")
			c.do("expand db --size 1Gi")
			path = a.do("mount db --workload job")
			wantData(t, path, "from b")
			wantCapacity(t, path, 512<<20)
			a.do("unmount db --workload job")

			c.do("delete db")
			if listed := a.do("ls -q"); listed != "" {
				t.Fatalf("still listed: %s", listed)
			}
			if _, err := ceph.Run("rbd", "info", handle); err == nil {
				t.Fatalf("Ceph still has %s", handle)
			}
		})
	}
}

func TestNoSecondNodeFormats(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onCeph(t), patient)
	f.a.do("create db --size 16Mi")
	f.a.do("mount db --workload w")
	f.a.do("unmount db --workload w")

	// The image now reads as blank, so only the shared record knows better.
	handle := f.b.record("db").Handle
	for _, size := range []string{"0", "16"} {
		_, err := ceph.Run("rbd", "resize", "--no-progress", "--allow-shrink", "--size", size, handle)
		check(t, err)
	}
	f.b.refuse("mount db --workload w", "volume db")
	if state := f.c.record("db").State; state != manager.StateNeedsRepair {
		t.Fatalf("the state is %s", state)
	}
	written, err := ceph.Run("rbd", "diff", handle)
	if err != nil || written != "" {
		t.Fatalf("the image was written to: %q, %v", written, err)
	}
}

func TestRacingCreatesMakeOneVolume(t *testing.T) {
	inTurn(t)
	disk, backend := onCSI(t, csitest.Options{})
	f := newFleet(t, disk, patient)
	var group sync.WaitGroup
	for _, n := range f.nodes() {
		group.Go(func() { n.Try(words("create db --size 16Mi")...) })
	}
	group.Wait()
	if made := len(backend.State().Volumes); made != 1 || f.a.record("db").State != manager.StateCreated {
		t.Fatalf("the driver has %d volumes, and the catalog %+v", made, f.a.record("db"))
	}
}

func TestPluginCountsFollowTheAgents(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onLoop, hasty)
	await := func(want string) {
		t.Helper()
		count := regexp.MustCompile(`(?m)^disk .* ` + want + ` `)
		eventually(t, "the count is "+want, func() bool { return count.MatchString(f.a.Try("plugins").Stdout) })
	}
	f.startAgents(f.b, f.c)
	await("3/3")
	f.c.agent.Kill()
	await("2/3")
	eventually(t, "a drained node is no longer expected", func() bool {
		f.c.Try("drain")
		return len(decode[[]manager.Plugin](f.a, "plugins")[0].Nodes) == 2
	})
	await("2/2")
}

func TestAccessModesHoldAcrossNodes(t *testing.T) {
	inTurn(t)
	disk, _ := onCSI(t, csitest.Options{Directories: true})
	f := newFleet(t, disk, patient)
	a, b, c := f.a, f.b, f.c
	for _, mode := range []string{"RWO", "RWOP", "single-node-reader-only"} {
		a.do("create " + mode + " --size 1Mi --access " + mode)
		a.do("mount " + mode + " --workload w")
		b.refuse("mount "+mode+" --workload w --read-only", "node a holds it")
	}

	a.do("create one --size 1Mi --access multi-node-single-writer")
	reader := b.do("mount one --workload r --read-only")
	putData(t, a.do("mount one --workload w"), "shared")
	wantData(t, reader, "shared")
	c.refuse("mount one --workload w", "node a holds it")
	b.refuse("mount one --workload w", "volume one")
	f.awaitHolders("one", "a b w@a r@b")

	a.do("create many --size 1Mi --access RWX")
	putData(t, a.do("mount many --workload w"), "from a")
	// There is nobody to take a shared volume from.
	putData(t, b.do("mount many --workload w --take-over"), "from b")
	wantData(t, c.do("mount many --workload w"), "from b")
	f.awaitHolders("many", "a b c w@a w@b w@c")

	a.do("create readers --size 1Mi --access ROX")
	for _, n := range f.nodes() {
		if err := os.WriteFile(filepath.Join(n.do("mount readers --workload w"), "file"), nil, 0o644); err == nil {
			t.Errorf("node %s wrote to a reader-only volume", n.name)
		}
	}
}

func TestTopologyHoldsAcrossNodes(t *testing.T) {
	inTurn(t)
	disk, backend := onCSI(t, csitest.Options{Zone: "east"})
	f := newFleet(t, disk, patient)
	f.a.do("create db --size 16Mi")
	// Each command asks the driver afresh where its node is.
	backend.SetOptions(csitest.Options{Zone: "west", Trusting: true})
	f.b.refuse("mount db --workload w", "east", "this node is in", "west")
	f.awaitHolders("db", "")
	backend.SetOptions(csitest.Options{Zone: "east", Trusting: true})
	f.c.do("mount db --workload w")
}

func TestALoopVolumeBelongsToItsNode(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onLoop, patient)
	f.a.do("create db --size 16Mi")
	putData(t, f.a.do("mount db --workload w"), "kept")
	if v := f.b.Show("db"); v.LocalTo != "a" || v.State != manager.StateInUse {
		t.Fatalf("seen from another node: %+v", v)
	}
	const told = "it is stored on node a"
	f.b.refuse("mount db --workload w --take-over --force", told)
	f.b.refuse("detach db --node a --force", told)
	f.a.do("unmount db --workload w")
	for _, command := range []string{"mount db --workload w", "expand db --size 32Mi", "snapshot create db s", "create copy --clone db", "wipe db --yes", "delete db"} {
		f.b.refuse(command, told)
	}
	wantData(t, f.a.do("mount db --workload w"), "kept")
}
