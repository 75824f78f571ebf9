//go:build backends && ceph

package cluster_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Settings of cluster.etcd. A hasty node may time out on a busy machine, so
// whatever must succeed there goes through [node.insist].
const (
	patient = "timeout: 1m, lease: 10m"
	hasty   = "timeout: 1s, lease: 2s"
)

// storage returns the settings of a node's one plugin, which is named "disk".
type storage func(*node) string

func onLoop(*node) string { return "type: loop" }

func onCeph(t *testing.T) storage {
	c := sharedCeph(t)
	return func(n *node) string {
		n.Write("secrets/ceph/key", c.UserKey)
		return fmt.Sprintf("type: rbd, monitors: [%q], user: user, secret: ceph, mapper: fuse, timeout: 1m", c.Monitors[0])
	}
}

// onCSI's driver publishes to whichever node asks, so only Berth keeps them apart.
func onCSI(t *testing.T, options csitest.Options) (storage, *csitest.Backend) {
	options.Trusting = true
	backend := csitest.New(t, options)
	controller := backend.StartController()
	t.Cleanup(func() {
		if twice := backend.PublishedTwice(); len(twice) > 0 {
			t.Errorf("published to two nodes at once: %v", twice)
		}
	})
	return func(n *node) string {
		return fmt.Sprintf("type: csi, endpoint: %q, controllerEndpoint: %q", backend.StartNode(n.name).Endpoint, controller.Endpoint)
	}, backend
}

// fleet is an etcd and three nodes, none of which runs an agent yet.
type fleet struct {
	t       *testing.T
	etcd    *rig.Etcd
	a, b, c *node
	// witness reads the catalog, by no proxy.
	witness *manager.Manager
}

func newFleet(t *testing.T, disk storage, settings string) *fleet {
	t.Helper()
	f := &fleet{t: t, etcd: rig.StartEtcd(t, rig.EtcdConfig{})}
	f.witness = simulate(t, "witness", testenv.Dir(t), f.etcd.URL)
	eventually(t, "etcd serves", func() bool { _, err := f.witness.List(t.Context(), manager.ListRequest{}); return err == nil })
	join := func(name string) *node {
		n := newNode(t, name, disk)
		n.link = startProxy(t, f.etcd.Address)
		n.useEtcd(n.link.url, settings)
		t.Cleanup(n.releaseCeph)
		return n
	}
	f.a, f.b, f.c = join("a"), join("b"), join("c")
	return f
}

func (f *fleet) nodes() []*node { return []*node{f.a, f.b, f.c} }

// startAgents returns once each of the nodes is shown as alive.
func (f *fleet) startAgents(nodes ...*node) {
	f.t.Helper()
	for _, n := range nodes {
		n.agent = n.StartAgent()
	}
	for _, n := range nodes {
		f.awaitAlive(n, true)
	}
}

func (f *fleet) awaitAlive(n *node, want bool) {
	f.t.Helper()
	client := dialEtcd(f.t, clientv3.Config{Endpoints: []string{f.etcd.URL}})
	eventually(f.t, fmt.Sprintf("alive is %v for node %s", want, n.name), func() bool {
		reply, err := client.Get(f.t.Context(), "/berth/alive/"+n.name)
		return err == nil && (reply.Count > 0) == want
	})
}

// awaitHolders waits until the catalog shows these nodes, and then these workloads.
func (f *fleet) awaitHolders(name, want string) {
	f.t.Helper()
	eventually(f.t, fmt.Sprintf("the holders of %s are %q", name, want), func() bool {
		v, err := f.witness.Get(f.t.Context(), manager.GetRequest{Volume: name})
		return err == nil && holders(v) == want
	})
}

// holders describes a volume's holds and claims, as in "a b web@a".
func holders(v manager.Volume) string {
	var words []string
	for _, hold := range v.Nodes {
		words = append(words, hold.Node)
	}
	for _, claim := range v.Claims {
		words = append(words, claim.Workload+"@"+claim.Node)
	}
	return strings.Join(words, " ")
}

func dialEtcd(t testing.TB, config clientv3.Config) *clientv3.Client {
	t.Helper()
	config.Logger = zap.NewNop()
	client, err := clientv3.New(config)
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// simulate opens a node in this process, on volumes that hold nothing.
func simulate(t testing.TB, name, dir, url string) *manager.Manager {
	t.Helper()
	etcd, err := cluster.New(cluster.Config{Endpoints: []string{url}, Timeout: time.Minute})
	check(t, err)
	t.Cleanup(func() { _ = etcd.Close() })
	m, err := manager.Open(t.Context(), manager.Config{Root: filepath.Join(dir, name), Node: name, Cluster: etcd, Plugins: []volume.Plugin{hollow{}}})
	check(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

type node struct {
	*berthcmd.Node
	t     *testing.T
	name  string
	alone string // its configuration without the cluster
	link  *proxy
	agent *berthcmd.Agent
}

// newNode makes a node that is in no cluster.
func newNode(t *testing.T, name string, disk storage) *node {
	testenv.RequireTools(t, "mkfs.ext4")
	n := &node{Node: berthcmd.New(t, ""), t: t, name: name}
	n.alone = fmt.Sprintf("node: %s\nsecrets: {dir: $DIR/secrets}\nplugins: {disk: {%s}}\n", name, disk(n))
	n.Configure(n.alone)
	return n
}

// releaseCeph ends the node's Ceph servers and their loop devices, which are on
// no file under its directory and would outlast the test.
func (n *node) releaseCeph() {
	if !strings.Contains(n.alone, "type: rbd") || !n.t.Failed() && len(testenv.Mounts(n.t, n.Dir)) == 0 {
		return
	}
	n.link.set(open)
	if result := n.Try(words("drain --wait --timeout 1m")...); result.Status != 0 {
		n.t.Errorf("node %s: drain: %+v", n.name, result)
	}
}

func (n *node) useEtcd(url, settings string) {
	n.Configure(fmt.Sprintf("%scluster: {etcd: {endpoints: [%q], %s}}\n", n.alone, url, settings))
}

func words(command string) []string { return strings.Fields(command) }

// do runs a command that must succeed.
func (n *node) do(command string) string {
	n.t.Helper()
	return n.Run(words(command)...)
}

// insist repeats a command until it succeeds.
func (n *node) insist(command string) string {
	n.t.Helper()
	var result berthcmd.Result
	eventually(n.t, fmt.Sprintf("%q succeeds on node %s", command, n.name), func() bool {
		before := result.Stderr
		if result = n.Try(words(command)...); result.Status != 0 && result.Stderr != before {
			n.t.Logf("node %s: %s: %s", n.name, command, result.Stderr)
		}
		return result.Status == 0
	})
	return strings.TrimSpace(result.Stdout)
}

// refuse runs a command that must fail with one line that has the given parts.
// It tries again if the node only timed out, unless that is what is wanted.
func (n *node) refuse(command string, parts ...string) {
	n.t.Helper()
	var result berthcmd.Result
	eventually(n.t, "node "+n.name+" reaches etcd", func() bool {
		result = n.Try(words(command)...)
		return result.Status == 0 || !strings.Contains(result.Stderr, etcdDown) || parts[0] == etcdDown
	})
	if result.Status != 1 || strings.Count(result.Stderr, "\n") != 1 {
		n.t.Fatalf("node %s: %s: want one line and status 1, got %+v", n.name, command, result)
	}
	wantText(n.t, result.Stderr, parts...)
}

const etcdDown = "is unavailable"

func decode[T any](n *node, command string) (value T) {
	n.t.Helper()
	check(n.t, json.Unmarshal([]byte(n.insist(command+" -o json")), &value))
	return value
}

func (n *node) record(name string) manager.Volume {
	n.t.Helper()
	return decode[manager.Volume](n, "show --quick "+name)
}

// awaitClean waits until the node has no claim, device or mount of the volume.
func (n *node) awaitClean(name string) {
	n.t.Helper()
	eventually(n.t, "node "+n.name+" has cleaned up", func() bool {
		v := n.record(name)
		return v.Device == "" && v.Step == nil && !strings.Contains(holders(v)+" ", "@"+n.name+" ") && len(testenv.Mounts(n.t, n.Dir)) == 0
	})
}

// writeSynced replaces the file that [putData] writes, durably.
func writeSynced(path, text string) error {
	file, err := os.OpenFile(filepath.Join(path, "data"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(text); err != nil {
		return err
	}
	return file.Sync()
}
