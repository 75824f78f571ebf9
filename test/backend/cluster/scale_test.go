//go:build backends && ceph

package cluster_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
)

// hollow is a plugin that has the rungs that need the catalog, and does nothing.
type hollow struct{}

func (hollow) Name() string                              { return "hollow" }
func (hollow) Init(volume.Host) error                    { return nil }
func (hollow) Info(context.Context) (volume.Info, error) { return volume.Info{}, nil }

func (hollow) Provision(_ context.Context, r volume.ProvisionRequest) (volume.Volume, error) {
	return volume.Volume{Handle: r.Tags.Token, Size: r.Size}, nil
}

func (hollow) Attach(context.Context, volume.AttachRequest) (volume.Attachment, error) {
	return volume.Attachment{ID: "attachment"}, nil
}

func (hollow) Connect(context.Context, volume.ConnectRequest) (volume.Device, error) {
	return volume.Device{Tenure: "tenure"}, nil
}

func (hollow) SetUp(context.Context, volume.SetUpRequest) (volume.Mount, error) {
	return volume.Mount{}, nil
}

func (hollow) Delete(context.Context, volume.DeleteRequest) error         { return nil }
func (hollow) Detach(context.Context, volume.DetachRequest) error         { return nil }
func (hollow) Disconnect(context.Context, volume.DisconnectRequest) error { return nil }
func (hollow) TearDown(context.Context, volume.TearDownRequest) error     { return nil }

// cost is what one operation sent to etcd and got back.
type cost struct{ requests, bytes int64 }

func (c cost) minus(d cost) cost { return cost{c.requests - d.requests, c.bytes - d.bytes} }

func (p *proxy) sent() cost { return cost{p.requests.Load(), p.received.Load()} }

// town is an etcd with simulated nodes, one of which is measured.
type town struct {
	t        testing.TB
	etcd     *rig.Etcd
	measured *manager.Manager
	link     *proxy
	others   []*manager.Manager
}

// newTown has each of the nodes make its share of the volumes, mount every tenth
// of them, and run as an agent does. The measured node does not, so that it sends
// nothing of its own accord.
func newTown(t testing.TB, nodes, volumes int) *town {
	w := &town{t: t, etcd: rig.StartEtcd(t, rig.EtcdConfig{})}
	dir := rig.MemoryDir(t)
	w.link = startProxy(t, w.etcd.Address)
	w.measured = simulate(t, "measured", dir, w.link.url)
	var agents sync.WaitGroup
	for i := range nodes {
		m := simulate(t, fmt.Sprint("node-", i), dir, w.etcd.URL)
		w.others = append(w.others, m)
		agents.Go(func() { _ = m.Run(t.Context()) })
	}
	t.Cleanup(agents.Wait)
	eventually(t, "every node is alive", func() bool {
		result, err := w.measured.ListPlugins(t.Context(), manager.ListPluginsRequest{})
		return err == nil && len(slices.DeleteFunc(result.Plugins[0].Nodes, func(n manager.PluginNode) bool { return !n.Healthy })) == nodes+1
	})
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(32)
	for i := range volumes {
		group.Go(func() error {
			m, name := w.others[i*nodes/volumes], fmt.Sprint("volume-", i)
			_, err := m.Provision(ctx, manager.ProvisionRequest{Name: name, Size: 1 << 30})
			if err == nil && i%10 == 0 {
				_, err = m.SetUp(ctx, manager.SetUpRequest{Volume: name, Workload: name})
			}
			return err
		})
	}
	check(t, group.Wait())
	listed, err := w.measured.List(t.Context(), manager.ListRequest{})
	if check(t, err); len(listed.Volumes) != volumes {
		t.Fatalf("listed %d volumes of %d", len(listed.Volumes), volumes)
	}
	return w
}

// costs takes a new volume through its life on the measured node. An operation
// lasts until another node sees its result, so work in the background counts.
func (w *town) costs() map[string]cost {
	const name = "probe"
	ctx, m, costs := w.t.Context(), w.measured, map[string]cost{}
	measure := func(what, want string, work func() (any, error)) {
		before := w.link.sent()
		_, err := work()
		check(w.t, err)
		eventually(w.t, "another node sees the "+what, func() bool {
			v, _ := w.others[0].Get(ctx, manager.GetRequest{Volume: name}) // a deleted volume has no holders
			return holders(v) == want
		})
		costs[what] = w.link.sent().minus(before)
	}
	claim := func(workload string) func() (any, error) {
		return func() (any, error) { return m.SetUp(ctx, manager.SetUpRequest{Volume: name, Workload: workload}) }
	}
	release := func(workload string) func() (any, error) {
		return func() (any, error) { return m.TearDown(ctx, manager.TearDownRequest{Volume: name, Workload: workload}) }
	}
	measure("create", "", func() (any, error) { return m.Provision(ctx, manager.ProvisionRequest{Name: name, Size: 1 << 30}) })
	measure("mount", "measured a@measured", claim("a"))
	measure("second-claim", "measured a@measured b@measured", claim("b"))
	measure("release", "measured a@measured", release("b"))
	measure("unmount", "", release("a"))
	measure("delete", "", func() (any, error) { return m.Delete(ctx, manager.DeleteRequest{Volume: name}) })
	return costs
}

// commandCosts is costs for the berth program with no agent, on a loop volume.
func (w *town) commandCosts(t *testing.T) map[string]cost {
	n, link, costs := newNode(t, "agentless", onLoop), startProxy(t, w.etcd.Address), map[string]cost{}
	n.useEtcd(link.url, patient)
	for _, command := range []string{"create loop --size 16Mi", "mount loop --workload w", "unmount loop --workload w", "delete loop"} {
		before := link.sent()
		n.do(command)
		costs["berth "+words(command)[0]] = link.sent().minus(before)
	}
	return costs
}

// report logs the costs, that of a listing, and the size of the catalog.
func (w *town) report(costs map[string]cost) {
	for _, what := range slices.Sorted(maps.Keys(costs)) {
		w.t.Logf("%-13s %2d requests, %d bytes received", what, costs[what].requests, costs[what].bytes)
	}
	before := w.link.sent()
	_, err := w.measured.List(w.t.Context(), manager.ListRequest{})
	check(w.t, err)
	listing := w.link.sent().minus(before)
	all, err := dialEtcd(w.t, clientv3.Config{Endpoints: []string{w.etcd.URL}}).Get(w.t.Context(), "/", clientv3.WithPrefix())
	check(w.t, err)
	size := 0
	for _, item := range all.Kvs {
		size += len(item.Key) + len(item.Value)
	}
	w.t.Logf("ls takes %d requests and %d bytes; the catalog has %d keys of %d bytes in all", listing.requests, listing.bytes, all.Count, size)
}

func TestAMountCostsTheSameAtAnyScale(t *testing.T) {
	t.Parallel()
	var costs []map[string]cost
	for _, size := range []struct{ nodes, volumes int }{{1, 10}, {100, 10_000}} {
		t.Run(fmt.Sprintf("%d volumes", size.volumes), func(t *testing.T) {
			w := newTown(t, size.nodes, size.volumes)
			all := w.costs()
			maps.Copy(all, w.commandCosts(t))
			w.report(all)
			costs = append(costs, all)
		})
	}
	if len(costs) < 2 {
		return // a subtest has failed or was left out
	}
	for what, small := range costs[0] {
		// An answer to a request in the background may count for the next operation.
		if large := costs[1][what]; small.requests == 0 || large.requests != small.requests || large.bytes > 2*small.bytes {
			t.Errorf("%s costs %+v among 10 volumes, and %+v among 10,000", what, small, large)
		}
	}
}

func BenchmarkVolumeLife(b *testing.B) {
	for _, size := range []struct{ nodes, volumes int }{{1, 10}, {100, 10_000}} {
		b.Run(fmt.Sprintf("nodes=%d/volumes=%d", size.nodes, size.volumes), func(b *testing.B) {
			w, total := newTown(b, size.nodes, size.volumes), map[string]int64{}
			for b.Loop() {
				for what, cost := range w.costs() {
					total[what] += cost.requests
				}
			}
			b.ReportMetric(0, "ns/op") // the time is that of polling
			for what, requests := range total {
				b.ReportMetric(float64(requests)/float64(b.N), "requests/"+what)
			}
		})
	}
}
