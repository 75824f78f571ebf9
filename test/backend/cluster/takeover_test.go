//go:build backends && ceph

package cluster_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

func TestACutOffNodeIsFencedAndItsReturnDoesNoHarm(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onCeph(t), hasty)
	a, b, c := f.a, f.b, f.c
	f.startAgents(a, b)
	a.insist("create db --size 32Mi")
	old := a.insist("mount db --workload old")
	f.awaitHolders("db", "a old@a")
	before := b.record("db").Nodes[0].Epoch

	a.link.set(stalled)
	f.awaitAlive(a, false)
	// The lease has run out, which moves nothing.
	b.refuse("mount db --workload new", "node a holds it")
	c.refuse("delete db", "node a holds it")
	b.insist("recover")
	check(t, writeSynced(old, "synced while cut off"))
	f.awaitHolders("db", "a old@a")

	path := b.insist("mount db --workload new --take-over")
	wantData(t, path, "synced while cut off")
	if after := b.record("db").Nodes[0].Epoch; after <= before {
		t.Fatalf("the epoch went from %d to %d", before, after)
	}
	if writeSynced(old, "from the fenced node") == nil {
		t.Fatal("the fenced node wrote")
	}
	check(t, writeSynced(path, "from b"))

	a.link.set(open)
	a.agent.AwaitLog("another node took the volume")
	a.awaitClean("db")
	eventually(t, "node a says what happened", func() bool { return strings.Contains(a.record("db").LastError, "taken from this node") })
	f.awaitHolders("db", "b new@b")
	wantData(t, path, "from b")
	check(t, writeSynced(path, "from b, later"))

	// It does not take the volume back unasked, even once that is free.
	b.insist("unmount db --workload new --wait")
	a.agent.Kill()
	f.startAgents(a)
	f.awaitHolders("db", "")
	wantData(t, a.insist("mount db --workload old"), "from b, later")
}

func TestALiveNodeWithClaimsNeedsForce(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onCeph(t), patient)
	a, b, c := f.a, f.b, f.c
	f.startAgents(a)
	a.do("create db --size 32Mi")
	path := a.do("mount db --workload w")
	b.refuse("detach db --node a", "node a is alive and has claims", "--force")
	b.refuse("mount db --workload w --take-over", "node a is alive and has claims", "--force")
	b.do("detach db --node c") // it has nothing
	check(t, writeSynced(path, "from a"))

	b.do("detach db --node a --force")
	f.awaitHolders("db", "")
	a.awaitClean("db")

	// With no agent, a node is not shown as alive.
	path = b.do("mount db --workload w")
	wantData(t, c.do("mount db --workload w --take-over"), "from a")
	if writeSynced(path, "from the fenced node") == nil {
		t.Fatal("the fenced node wrote")
	}
	wantText(t, b.Try("recover").Stderr, "db was lost to another node", "node c has it now")
	b.awaitClean("db")
}

func TestALiveNodeWithoutClaimsNeedsNoForce(t *testing.T) {
	inTurn(t)
	disk, backend := onCSI(t, csitest.Options{})
	f := newFleet(t, disk, patient)
	f.startAgents(f.a)
	f.a.do("create db --size 16Mi")
	check(t, writeSynced(f.a.do("mount db --workload w"), "from a"))
	backend.Inject(csistate.Fault{Method: "NodeUnstageVolume", Action: csistate.FailBefore})
	f.a.do("unmount db --workload w")
	f.awaitHolders("db", "a")
	wantData(t, f.b.insist("mount db --workload w --take-over"), "from a")
}

func TestAPluginThatCannotFenceNeedsForce(t *testing.T) {
	inTurn(t)
	disk, backend := onCSI(t, csitest.Options{NoAttach: true, Directories: true})
	f := newFleet(t, disk, patient)
	f.a.do("create db --size 1Mi")
	f.a.do("mount db --workload w")
	f.b.refuse("detach db --node a", "cannot fence node a", "--force")
	f.b.refuse("mount db --workload w --take-over", "cannot fence node a", "--force")
	f.awaitHolders("db", "a w@a")
	f.b.do("detach db --node a --force")
	f.a.do("recover")
	if uses := backend.Uses(); len(uses) > 0 {
		t.Fatalf("left at the driver: %v", uses)
	}
	f.b.do("mount db --workload w")
}

func TestAFailedFenceMovesNothing(t *testing.T) {
	inTurn(t)
	disk, backend := onCSI(t, csitest.Options{})
	f := newFleet(t, disk, patient)
	f.a.do("create db --size 16Mi")
	f.a.do("mount db --workload w")
	backend.Inject(csistate.Fault{Method: "ControllerUnpublishVolume", Action: csistate.FailBefore})
	f.b.refuse("mount db --workload w --take-over --force", "cannot fence node a")
	f.c.refuse("mount db --workload w", "node a holds it")
	backend.Heal()
	before := len(backend.Calls())
	f.b.do("mount db --workload w --take-over")
	calls := slices.DeleteFunc(backend.Calls()[before:], func(call string) bool { return !strings.HasSuffix(call, "Volume") })
	if got, want := strings.Join(calls, " "), "ControllerUnpublishVolume ControllerPublishVolume NodeStageVolume NodePublishVolume"; got != want {
		t.Fatalf("called %q, want %q", got, want)
	}
}

func TestWithEtcdDown(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onCeph(t), hasty)
	a, b := f.a, f.b
	f.startAgents(a)
	for _, name := range []string{"db", "logs", "cold"} {
		a.insist("create " + name + " --size 16Mi")
	}
	paths := map[*node]string{a: a.insist("mount db --workload w"), b: b.insist("mount logs --workload w")}

	f.etcd.Kill()
	a.agent.Kill()
	a.agent = a.StartAgent()
	for n, name := range map[*node]string{a: "db", b: "logs"} {
		check(t, writeSynced(paths[n], "without etcd"))
		wantData(t, n.do("mount "+name+" --workload second"), "without etcd")
		if v := n.record(name); v.State != manager.StateInUse || len(v.Claims) != 2 {
			t.Fatalf("node %s shows %+v", n.name, v)
		}
		// The command's own limit would give another message.
		n.refuse("mount cold --workload w --timeout 30s", etcdDown, n.link.url, "mounted volumes keep working")
		n.do("unmount --workload second")
		result := n.Try(words("unmount --workload w")...)
		if wantText(t, result.Stderr, name+" is still releasing"); result.Status != 0 {
			t.Fatalf("unmount: %+v", result)
		}
		if _, err := os.Stat(paths[n]); !os.IsNotExist(err) || n.record(name).Device != "" {
			t.Fatalf("node %s still has the volume: %v", n.name, err)
		}
	}
	b.refuse("ls", etcdDown)

	f.etcd.Start()
	f.awaitHolders("db", "") // by the agent
	f.c.refuse("mount logs --workload w", "node b holds it")
	b.insist("unmount logs --workload w --wait")
	f.awaitHolders("cold", "")
	wantData(t, f.c.insist("mount logs --workload w"), "without etcd")
}

func TestAClaimOnAMountedVolumeDoesNotWaitForEtcd(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onLoop, "timeout: 1h")
	f.startAgents(f.a)
	f.a.do("create db --size 16Mi")
	f.a.do("mount db --workload first")
	f.awaitHolders("db", "a first@a")
	f.a.link.set(stalled)
	limit := " --timeout " + time.Minute.String()
	f.a.do("mount db --workload second" + limit)
	f.a.do("unmount db --workload first" + limit)
	f.a.link.set(open)
	f.awaitHolders("db", "a second@a")
}

func TestRebuildInACluster(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onCeph(t), patient)
	a, b := f.a, f.b
	paths := map[string]string{}
	for _, name := range []string{"kept", "taken"} {
		a.do("create " + name + " --size 16Mi")
		paths[name] = a.do("mount " + name + " --workload w")
		check(t, writeSynced(paths[name], name))
	}
	check(t, os.Remove(filepath.Join(a.Root, "state.db")))
	a.refuse("ls", "recover --rebuild")
	taken := b.do("mount taken --workload w --take-over")

	a.do("recover --rebuild")
	f.awaitHolders("kept", "a w@a")
	f.awaitHolders("taken", "b w@b")
	wantData(t, taken, "taken")
	check(t, writeSynced(taken, "on b"))
	check(t, writeSynced(paths["kept"], "after the rebuild"))
	a.do("unmount kept --workload w")
	a.awaitClean("taken")
	wantData(t, b.do("mount kept --workload w"), "after the rebuild")
}
