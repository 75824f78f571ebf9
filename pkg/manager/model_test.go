package manager

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/volume"
)

// fact is what the model knows of one thing. A call that failed may have
// happened, so it leaves a fact in doubt until a later call succeeds.
type fact int

const (
	no fact = iota
	yes
	maybe
)

func (f fact) after(want fact, err error) fact {
	if err == nil || f == want {
		return want
	}
	return maybe
}

func (f fact) allows(is bool) bool { return f == maybe || (f == yes) == is }

type claimID struct{ node, volume, workload string }

// model holds what the callers were told.
type model struct {
	mu        sync.Mutex
	volumes   map[string]fact
	snapshots map[string]fact
	claims    map[claimID]fact
	sizes     map[string]int64
	// labels has the label that a volume is known to have, and kept the names of deleted volumes by handle.
	labels, kept map[string]string
	history      []string
}

func newModel() *model {
	return &model{
		volumes: map[string]fact{}, snapshots: map[string]fact{}, claims: map[claimID]fact{},
		sizes: map[string]int64{}, labels: map[string]string{}, kept: map[string]string{},
	}
}

// vacate notes a call that takes a name from its volume.
func (m *model) vacate(name string, err error) {
	m.volumes[name], m.sizes[name], m.labels[name] = m.volumes[name].after(no, err), 0, ""
}

// isRefusal reports whether a call was turned down, which leaves no doubt.
func isRefusal(err error) bool {
	return errs.IsAny(err, volume.ErrNotFound, volume.ErrConflict, volume.ErrInUse)
}

// step is one call, on one node.
type step struct {
	Kind, Volume, Workload string
	Node                   int
}

var (
	modelVolumes   = []string{"a", "b", "c"}
	modelWorkloads = []string{"x", "y"}
	stepKinds      = append(ops.Names(), "create", "mount", "mount", "mount", "unmount", "unmount", "clone", "recover", "sync", "sync",
		"create", "update", "update", "rename", "undelete", "group", "delete-group")
)

// other is the second volume of a step that takes two.
func (s step) other() string {
	return modelVolumes[(slices.Index(modelVolumes, s.Volume)+1)%len(modelVolumes)]
}

// group returns the names of the snapshots that a group of the step's two volumes has.
func (s step) group() []string {
	return []string{"with-" + s.Volume + "." + s.Volume, "with-" + s.Volume + "." + s.other()}
}

func (m *model) deleteSnapshot(ctx context.Context, n *node, name string) error {
	_, err := n.DeleteSnapshot(ctx, DeleteSnapshotRequest{Name: name})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.snapshots[name] = m.snapshots[name].after(no, err)
	return err
}

func (s step) run(ctx context.Context, n *node, m *model) {
	var err error
	claim, snapshot := claimID{n.config.Node, s.Volume, s.Workload}, "of-"+s.Volume
	note := func() {}
	switch s.Kind {
	case "create", "clone":
		request := ProvisionRequest{Name: s.Volume, Size: 1 << 20, Options: n.w.options()}
		if s.Kind == "clone" && s.Volume != "a" {
			request = ProvisionRequest{Name: s.Volume, Clone: "a"}
		}
		_, err = n.Provision(ctx, request)
		note = func() { m.volumes[s.Volume] = m.volumes[s.Volume].after(yes, err) }
	case "delete":
		var result DeleteResult
		result, err = n.Delete(ctx, DeleteRequest{Volume: s.Volume})
		note = func() {
			if m.vacate(s.Volume, err); err == nil && !result.KeptUntil.IsZero() {
				m.kept[result.Handle] = s.Volume
			}
		}
	case "undelete":
		var v Volume
		if v, err = n.Undelete(ctx, UndeleteRequest{Volume: s.Volume}); !isRefusal(err) {
			note = func() {
				m.volumes[s.Volume] = m.volumes[s.Volume].after(yes, err)
				maps.DeleteFunc(m.kept, func(handle, name string) bool { return handle == v.Handle || err != nil && name == s.Volume })
			}
		}
	case "update": // from now on a delete or a rollback keeps the storage, or no longer does
		policy := map[string]Policy{"x": {KeepDeleted: time.Hour}}[s.Workload]
		_, err = n.Update(ctx, UpdateRequest{Volume: s.Volume, Labels: map[string]string{"by": s.Workload}, Policy: &policy})
		note = func() {
			if m.labels[s.Volume] = ""; err == nil {
				m.labels[s.Volume] = s.Workload
			}
		}
	case "rename":
		var v Volume
		if v, err = n.Rename(ctx, RenameRequest{Volume: s.Volume, Name: s.other()}); !isRefusal(err) {
			note = func() {
				if m.volumes[s.other()] = m.volumes[s.other()].after(yes, err); err == nil && !v.Unchanged {
					m.sizes[s.other()], m.labels[s.other()] = m.sizes[s.Volume], m.labels[s.Volume]
				}
				m.vacate(s.Volume, err)
			}
		}
	case "mount":
		_, err = n.SetUp(ctx, SetUpRequest{Volume: s.Volume, Workload: s.Workload})
		note = func() {
			// Only a kill can leave the claim of a SetUp that failed.
			if err == nil || n.plugin.killed() {
				m.claims[claim] = m.claims[claim].after(yes, err)
			}
		}
	case "unmount":
		_, err = n.TearDown(ctx, TearDownRequest{Volume: s.Volume, Workload: s.Workload})
		note = func() { m.claims[claim] = m.claims[claim].after(no, err) }
	case "sync": // the workload has the volume and a scratch one, or neither
		request := SyncRequest{Labels: map[string]string{"sync": s.Workload}}
		if s.Volume != "c" {
			request.Claims = []SetUpRequest{{Volume: s.Volume, Workload: "sync-" + s.Workload}, {Name: "work", Workload: "sync-" + s.Workload, Scratch: &ProvisionRequest{Size: 1}}}
		}
		if _, err = n.Sync(ctx, request); err == nil {
			if listed, listErr := n.ListClaims(ctx, ListClaimsRequest{Labels: request.Labels}); listErr == nil && len(listed.Claims) != len(request.Claims) {
				panic(fmt.Sprintf("a sync of %+v left the claims %+v", request, listed))
			}
		}
	case "expand":
		var v Volume
		if v, err = n.Get(ctx, GetRequest{Volume: s.Volume}); err == nil {
			_, err = n.Expand(ctx, ExpandRequest{Volume: s.Volume, Size: v.Size + 1})
		}
		if err == nil {
			note = func() { m.sizes[s.Volume] = v.Size + 1 }
		}
	case "snapshot":
		_, err = n.CreateSnapshot(ctx, CreateSnapshotRequest{Volume: s.Volume, Name: snapshot})
		note = func() { m.snapshots[snapshot] = m.snapshots[snapshot].after(yes, err) }
	case "delete-snapshot":
		err = m.deleteSnapshot(ctx, n, snapshot)
	case "group":
		_, err = n.CreateSnapshots(ctx, CreateSnapshotsRequest{Volumes: []string{s.Volume, s.other()}, Name: "with-" + s.Volume})
		note = func() {
			for _, name := range s.group() {
				m.snapshots[name] = m.snapshots[name].after(yes, err)
			}
		}
	case "delete-group":
		for _, name := range s.group() {
			err = errors.Join(err, m.deleteSnapshot(ctx, n, name))
		}
	case "replace":
		_, err = n.Rollback(ctx, RollbackRequest{Volume: s.Volume, Snapshot: snapshot})
	case "rekey":
		_, err = n.Update(ctx, UpdateRequest{Volume: s.Volume, Layer: under("key-" + s.Workload)})
	case "wipe":
		_, err = n.Wipe(ctx, WipeRequest{Volume: s.Volume})
	case "repair":
		_, err = n.Repair(ctx, RepairRequest{Volume: s.Volume})
	case "recover":
		_, _ = n.Recover(ctx, RecoverRequest{})
	default:
		panic("the model has no step for the operation " + s.Kind)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history = append(m.history, fmt.Sprintf("%+v: %v", s, err))
	note()
}

func (f *fake) killed() bool {
	f.w.mu.Lock()
	defer f.w.mu.Unlock()
	return f.dead
}

// conflictsWith reports whether two steps touch one fact, so that the model
// could not tell which came last. Other steps on one volume do run together.
func (s step) conflictsWith(o step) bool {
	subjects := func(s step) []string {
		switch s.Kind {
		case "mount", "unmount":
			return []string{fmt.Sprint("claim", s.Node, s.Volume, s.Workload)}
		case "sync":
			return []string{fmt.Sprint("sync", s.Node, s.Workload)}
		case "snapshot", "delete-snapshot":
			return []string{"snapshot" + s.Volume}
		case "group", "delete-group":
			return s.group()
		case "rename":
			return []string{s.Volume, s.other()}
		}
		return []string{s.Volume}
	}
	return slices.ContainsFunc(subjects(s), func(subject string) bool { return slices.Contains(subjects(o), subject) })
}

// chance is a seeded source of faults that goroutines can share.
type chance struct {
	mu      sync.Mutex
	rand    *rand.Rand
	percent int
}

func (c *chance) strikes() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rand.IntN(100) < c.percent
}

func (c *chance) set(percent int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.percent = percent
}

type cancelKey struct{}

// TestModel runs random concurrent calls with faults before and after effect,
// cancellations, kills and reboots, on one node or on a cluster of two. The seed
// is fixed; -rapid.seed and -rapid.checks explore further.
func TestModel(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		w.noTokenSearch = rapid.Bool().Draw(t, "noTokenSearch")
		w.slow = rapid.IntRange(0, 1).Draw(t, "slow")
		if rapid.Bool().Draw(t, "layer") {
			w.layer = under("first")
		}
		faults := &chance{rand: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "faults"), 0))}
		w.fault = func(ctx context.Context, _, _ string, _ bool) error {
			if cancel, ok := ctx.Value(cancelKey{}).(context.CancelFunc); ok && faults.strikes() && faults.strikes() {
				cancel()
			} else if faults.strikes() {
				return errInjected
			}
			return nil
		}
		var shared *memoryCluster
		names := []string{"one"}
		if rapid.Bool().Draw(t, "cluster") {
			shared, names = &memoryCluster{values: map[string]string{}}, []string{"one", "two"}
		}
		var nodes []*node
		for _, name := range names {
			root, err := os.MkdirTemp(scratch, "")
			if err != nil {
				t.Fatal(err)
			}
			n := &node{t: t, w: w, shared: shared, config: Config{Root: root, Node: name}}
			n.flaky = func() bool { // rarer than a plugin's faults
				first := faults.strikes()
				return first && faults.strikes()
			}
			n.open()
			defer func() { _ = n.Close() }()
			nodes = append(nodes, n)
		}
		m := newModel()
		defer func() { t.Log(strings.Join(m.history, "\n")) }()
		for range rapid.IntRange(5, 25).Draw(t, "rounds") {
			faults.set(rapid.SampledFrom([]int{0, 0, 10, 25}).Draw(t, "percent"))
			playRound(t, nodes, m)
			faults.set(0)
			if rapid.Bool().Draw(t, "cancel") {
				cancelAll(t, nodes[rapid.IntRange(0, len(nodes)-1).Draw(t, "canceller")], m)
			}
		}
		faults.set(0)
		checkConverged(t, w, nodes, m)
	})
}

func playRound(t *rapid.T, nodes []*node, m *model) {
	victim := nodes[rapid.IntRange(0, len(nodes)-1).Draw(t, "victim")]
	ending := rapid.SampledFrom([]string{"", "", "", "kill", "power cut"}).Draw(t, "ending")
	if ending != "" {
		victim.fuse.Store(rapid.Int64Range(1, 60).Draw(t, "fuse"))
	}
	var steps []step
	for range rapid.IntRange(1, 5).Draw(t, "steps") {
		s := step{
			Kind: rapid.SampledFrom(stepKinds).Draw(t, "kind"), Volume: rapid.SampledFrom(modelVolumes).Draw(t, "volume"),
			Workload: rapid.SampledFrom(modelWorkloads).Draw(t, "workload"), Node: rapid.IntRange(0, len(nodes)-1).Draw(t, "node"),
		}
		if !slices.ContainsFunc(steps, s.conflictsWith) {
			steps = append(steps, s)
		}
	}
	var group sync.WaitGroup
	for _, s := range steps {
		group.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			s.run(context.WithValue(ctx, cancelKey{}, cancel), nodes[s.Node], m)
		})
	}
	group.Wait()
	for _, n := range nodes {
		n.ladder.Workers.Wait()
		n.fuse.Store(-1)
	}
	m.history = append(m.history, "-- "+ending+" "+victim.Node())
	switch ending {
	case "kill":
		victim.restart()
	case "power cut":
		victim.reboot()
	}
	victim.w.mu.Lock()
	defer victim.w.mu.Unlock()
	if len(victim.w.violations) > 0 {
		t.Fatalf("after %+v: %q", steps, victim.w.violations)
	}
}

// checkConverged recovers with no faults, holds the records to the model and
// the backend to the records, and then removes everything.
func checkConverged(t tester, w *world, nodes []*node, m *model) {
	ctx := context.Background()
	for pass := range 2 { // one node's release can let another's claim in
		for _, n := range nodes {
			for _, problem := range n.recoverAll().Failed {
				if state := n.show(problem.Name).State; pass == 1 && state != StateNeedsRepair && (len(nodes) == 1 || state != StatePending) {
					t.Fatalf("recovery of %s on %s: %s", problem.Name, n.Node(), problem.Error)
				}
			}
		}
	}
	all, err := nodes[0].List(ctx, ListRequest{})
	nodes[0].must(err)
	disks := 0
	for _, n := range nodes { // each scratch volume has its claim, and each claim its volume
		listed, err := n.ListClaims(ctx, ListClaimsRequest{})
		n.must(err)
		for _, claim := range slices.DeleteFunc(listed.Claims, func(claim Claim) bool { return claim.Name != "work" }) {
			if disks++; w.disks[n.show(claim.Volume).Handle] == nil {
				t.Fatalf("the scratch volume of %+v is gone, of %+v", claim, all)
			}
		}
	}
	for _, name := range modelVolumes {
		v, err := nodes[0].Get(ctx, GetRequest{Volume: name})
		if !m.volumes[name].allows(err == nil) || err != nil && !errors.Is(err, volume.ErrNotFound) {
			t.Fatalf("volume %s: the model says %d, and Get says %v", name, m.volumes[name], err)
		}
		if err == nil {
			disks++
			if disk := w.disks[v.Handle]; disk == nil || disk.size != v.Size || v.Size < m.sizes[name] {
				t.Fatalf("volume %+v has the disk %+v, and was grown to %d", v, disk, m.sizes[name])
			} else if disk.header.state == volume.HeaderPresent && !slices.Contains(disk.header.keys, v.Layer.Secret) {
				t.Fatalf("volume %s has the secret %q, and its header %+v", name, v.Layer.Secret, disk.header)
			} else if label := m.labels[name]; label != "" && v.Labels["by"] != label {
				t.Fatalf("volume %s has the labels %v, and was given %q", name, v.Labels, label)
			}
		}
		for _, n := range nodes {
			checkClaims(t, w.disks[v.Handle], n, name, m)
		}
	}
	disks += checkKept(t, w, nodes[0], m)
	listed, err := nodes[0].ListSnapshots(ctx, ListSnapshotsRequest{})
	nodes[0].must(err)
	for name, known := range m.snapshots {
		if !known.allows(slices.ContainsFunc(listed.Snapshots, func(s Snapshot) bool { return s.Name == name && w.snapshots[s.Handle] })) {
			t.Fatalf("snapshot %s: the model says %d, and the records say %+v", name, known, listed)
		}
	}
	if disks != len(w.disks) || len(listed.Snapshots) != len(w.snapshots) {
		t.Fatalf("the backend has %d disks and %d snapshots, and the records %d and %d", len(w.disks), len(w.snapshots), disks, len(listed.Snapshots))
	}
	for _, n := range nodes {
		_, err := n.Drain(ctx, DrainRequest{})
		n.must(err)
	}
	for _, name := range modelVolumes {
		_, err := nodes[0].Delete(ctx, DeleteRequest{Volume: name})
		nodes[0].must(err)
	}
	for _, v := range nodes[0].deleted() {
		_, err := nodes[0].Delete(ctx, DeleteRequest{Volume: v.Name})
		nodes[0].must(err)
	}
	if len(w.disks) > 0 || len(w.violations) > 0 {
		t.Fatalf("left %d disks, with the violations %q", len(w.disks), w.violations)
	}
}

func (n *node) deleted() []Volume {
	listed, err := n.List(context.Background(), ListRequest{Deleted: true})
	n.must(err)
	return listed.Volumes
}

// checkKept counts the deleted volumes. Each has its disk, and none that a caller was promised has gone.
func checkKept(t tester, w *world, n *node, m *model) int {
	deleted := n.deleted()
	for _, v := range deleted {
		if w.disks[v.Handle] == nil {
			t.Fatalf("the deleted volume %+v has no disk", v)
		}
	}
	for handle, name := range m.kept {
		if !slices.ContainsFunc(deleted, func(v Volume) bool { return v.Handle == handle }) {
			t.Fatalf("the disk %s of volume %s was to be kept, and is not among %+v", handle, name, deleted)
		}
	}
	return len(deleted)
}

func checkClaims(t tester, disk *fakeDisk, n *node, name string, m *model) {
	listed, err := n.ListClaims(context.Background(), ListClaimsRequest{Volume: name})
	n.must(err)
	at := &presence{}
	if disk != nil && disk.nodes[n.Node()] != nil {
		at = disk.nodes[n.Node()]
	}
	for _, workload := range modelWorkloads {
		i := slices.IndexFunc(listed.Claims, func(claim Claim) bool { return claim.Workload == workload })
		known := m.claims[claimID{n.Node(), name, workload}]
		if !known.allows(i >= 0) || known == yes && !at.binds[listed.Claims[i].Path] {
			t.Fatalf("claim %s/%s on %s: the model says %d, the records %+v, and the kernel %+v", name, workload, n.Node(), known, listed.Claims, at)
		}
	}
	for path := range maps.Keys(at.binds) {
		if !slices.ContainsFunc(listed.Claims, func(claim Claim) bool { return claim.Path == path }) {
			t.Fatalf("%s is bound, and no claim knows", path)
		}
	}
	if at.frozen || len(listed.Claims) == 0 && (at.attached || at.mounted || at.device != 0) {
		t.Fatalf("volume %s on %s is left as %+v", name, n.Node(), at)
	}
}
