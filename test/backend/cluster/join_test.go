//go:build backends && ceph

package cluster_test

import (
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
)

func TestJoinKeepsMountedVolumesAndReportsClashes(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onCeph(t), patient)
	a, b := f.a, f.b
	a.Configure(a.alone)
	a.do("create db --size 16Mi")
	a.do("create logs --size 16Mi")
	path := a.do("mount db --workload web")
	check(t, writeSynced(path, "in the snapshot"))
	a.do("snapshot create db monday")
	before := a.record("db")

	b.do("create logs --size 32Mi")
	b.do("import twin --plugin disk --handle " + a.record("logs").Handle)
	theirs := b.record("logs")
	a.useEtcd(a.link.url, patient)
	a.refuse("ls", "berth cluster join")
	a.refuse("cluster join", "nothing was moved", "a volume named logs")
	if listed := b.do("ls -q"); listed != "logs\ntwin" || b.record("logs").ID != theirs.ID {
		t.Fatalf("after a clash the cluster has %q", listed)
	}
	b.do("delete logs")
	a.refuse("cluster join", "nothing was moved", "here volume logs")
	b.do("forget twin")
	a.Configure(a.alone)
	if listed := a.do("ls -q"); listed != "db\nlogs" {
		t.Fatalf("after a clash the node has %q", listed)
	}

	a.useEtcd(a.link.url, patient)
	wantText(t, a.do("cluster join"), "moved 2 volumes and 1 snapshot")
	wantText(t, a.do("cluster join"), "moved 0 volumes")
	if v := b.record("db"); v.ID != before.ID || v.Handle != before.Handle || !v.Owned || v.State != manager.StateInUse || holders(v) != "a web@a" {
		t.Fatalf("another node sees %+v", v)
	}
	check(t, writeSynced(path, "after the move"))
	b.do("create copy --from-snapshot monday")
	wantData(t, b.do("mount copy --workload w"), "in the snapshot")

	// A mount from before the move can be fenced like any other.
	wantData(t, b.do("mount db --workload w --take-over"), "after the move")
	if writeSynced(path, "from the fenced node") == nil {
		t.Fatal("the fenced node wrote")
	}
	a.do("recover")
	a.awaitClean("db")
	a.Configure(a.alone)
	if result := a.Try("ls"); result.Status == 0 {
		t.Fatalf("the root opens without its cluster: %+v", result)
	}
}
