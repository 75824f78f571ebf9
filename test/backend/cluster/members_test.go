//go:build backends && ceph

package cluster_test

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/test/internal/rig"
)

var failoverTimeout = flag.Duration("failover-timeout", 6*time.Second, "the nodes' timeout and lease while a member is cut off; a quiet machine passes with 3s")

// trio is an etcd of three members, with a proxy on every link.
type trio struct {
	t       *testing.T
	members []*rig.Etcd
	// peers[from][to] carries the connections that one member makes to another.
	peers [3][3]*proxy
	// clients[member] are the nodes' links to that member.
	clients [3][]*proxy
}

func newTrio(t *testing.T) *trio {
	c := &trio{t: t}
	var urls []string
	var fronts [3]net.Listener
	for i := range fronts {
		front, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		t.Cleanup(func() { _ = front.Close() })
		fronts[i], urls = front, append(urls, "http://"+front.Addr().String())
	}
	c.members = rig.StartEtcdCluster(t, func(to int, address string) string {
		for from := range c.peers {
			c.peers[from][to] = startProxy(t, address)
		}
		go func() {
			for conn, err := fronts[to].Accept(); err == nil; conn, err = fronts[to].Accept() {
				go c.forward(conn, to, urls)
			}
		}()
		return urls[to]
	})
	c.leader()
	return c
}

// forward gives a peer's request to the proxy of the member that it names as its sender.
func (c *trio) forward(conn net.Conn, to int, urls []string) {
	defer conn.Close()
	var head bytes.Buffer
	request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(conn, &head)))
	if err != nil {
		return
	}
	from := slices.Index(urls, request.Header.Get("X-PeerURLs"))
	if from < 0 { // a probe
		from = to
	}
	link, err := net.Dial("tcp", strings.TrimPrefix(c.peers[from][to].url, "http://"))
	if err != nil {
		return
	}
	go func() {
		defer link.Close()
		_, _ = io.Copy(link, io.MultiReader(&head, conn))
	}()
	_, _ = io.Copy(conn, link)
}

// status returns nil for a member that does not answer.
func (c *trio) status(member int) *clientv3.StatusResponse {
	url := c.members[member].URL
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
	defer cancel()
	client := dialEtcd(c.t, clientv3.Config{Endpoints: []string{url}})
	status, _ := client.Status(ctx, url)
	return status
}

func (c *trio) leader() (leader int) {
	eventually(c.t, "etcd has a leader", func() bool {
		leader = slices.IndexFunc([]int{0, 1, 2}, func(member int) bool {
			status := c.status(member)
			return status != nil && status.Leader == status.Header.MemberId
		})
		return leader >= 0
	})
	return leader
}

func (c *trio) cutFromPeers(member int) {
	for other := range c.peers {
		c.peers[member][other].set(stalled)
		c.peers[other][member].set(stalled)
	}
}

func (c *trio) cutFromNodes(member int) {
	for _, link := range c.clients[member] {
		link.set(stalled)
	}
}

// connect returns a node's store that is using the given member, and its link to it.
func (c *trio) connect(member int) (store, *proxy) {
	var links []*proxy
	var urls []string
	for i, m := range c.members {
		link := startProxy(c.t, m.Address)
		if i != member {
			link.set(broken)
			defer link.set(open)
		}
		links, urls, c.clients[i] = append(links, link), append(urls, link.url), append(c.clients[i], link)
	}
	s := openStoreWith(c.t, cluster.Config{Endpoints: urls, Timeout: *failoverTimeout, Lease: *failoverTimeout})
	eventually(c.t, "the member answers", func() bool { _, err := s.Get(c.t.Context(), "key"); return err == nil })
	return s, links[member]
}

// increment adds one to a number that other nodes add to as well.
func (s store) increment(key string) error {
	for {
		old, err := s.Get(s.t.Context(), key)
		if err != nil {
			return err
		}
		n, _ := strconv.Atoi(string(old))
		if err := s.commit(change{Key: key, Value: []byte(strconv.Itoa(n + 1)), Guarded: true, Old: old}); !isChanged(err) {
			return err
		}
	}
}

// One node starts on each member. None may see an error, lose its lease, miss a
// change, or have a write count twice or not at all.
func TestAMemberThatIsCutOffFailsNothing(t *testing.T) {
	for name, cut := range map[string]func(c *trio, leader int){
		"the leader from its peers": (*trio).cutFromPeers,
		"a follower from its peers": func(c *trio, leader int) { c.cutFromPeers((leader + 1) % 3) },
		"a follower from the nodes": func(c *trio, leader int) { c.cutFromNodes((leader + 1) % 3) },
		"the leader from everything": func(c *trio, leader int) {
			c.cutFromPeers(leader)
			c.cutFromNodes(leader)
		},
		"the leader is killed": func(c *trio, leader int) { c.members[leader].Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			inTurn(t)
			c := newTrio(t)
			var stores []store
			var counted, ended []chan string
			for member := range c.members {
				s, _ := c.connect(member)
				keys, watchEnded := s.watch("count")
				lost := make(chan string, 2)
				go func() { lost <- fmt.Sprint("its watch: ", <-watchEnded) }()
				go func() {
					lost <- fmt.Sprint("its lease: ", s.Announce(t.Context(), fmt.Sprint("alive/", member), []byte("v")))
				}()
				eventually(t, "the node is alive", func() bool { return s.value(fmt.Sprint("alive/", member)) != "" })
				stores, counted, ended = append(stores, s), append(counted, keys), append(ended, lost)
			}

			var writers sync.WaitGroup
			var writes atomic.Int64
			leader, end := c.leader(), time.Now().Add(*failoverTimeout+3*time.Second) // which outlasts a lease
			for i, s := range stores {
				writers.Go(func() {
					var slowest time.Duration
					for began := time.Now(); began.Before(end); began = time.Now() {
						if err := s.increment("count"); err != nil {
							t.Errorf("node %d: %v", i, err)
							return
						}
						writes.Add(1)
						slowest = max(slowest, time.Since(began))
						time.Sleep(50 * time.Millisecond)
					}
					t.Logf("the slowest read and write of node %d took %v", i, slowest.Round(time.Millisecond))
				})
			}
			eventually(t, "the nodes write", func() bool { return writes.Load() > 3 })
			cut(c, leader)
			writers.Wait()

			check(t, stores[0].commit(change{Key: "count/end", Value: []byte("v")}))
			for i, s := range stores {
				if len(ended[i]) > 0 {
					t.Fatalf("node %d lost %s", i, <-ended[i])
				}
				var watched int64
				for await(t, counted[i]) == "count" {
					watched++
				}
				if count := s.value("count"); count != fmt.Sprint(writes.Load()) || watched != writes.Load() || s.value(fmt.Sprint("alive/", i)) == "" {
					t.Errorf("after %d writes node %d reads %s and watched %d, or is not alive", writes.Load(), i, count, watched)
				}
			}
		})
	}
}

func TestACommitWithNoAnswerIsAppliedOnce(t *testing.T) {
	inTurn(t)
	c := newTrio(t)
	other, _ := c.connect(1)
	create := func(key string) change { return change{Key: key, Value: []byte("v"), Guarded: true} }

	// The answer is lost, and another node undoes the commit before it is settled.
	s, link := c.connect(0)
	link.set(unanswered)
	result := make(chan error, 1)
	go func() { result <- s.commit(create("early")) }()
	eventually(t, "the commit is applied", func() bool { return other.value("early") != "" })
	check(t, other.commit(change{Key: "early"}))
	if err := await(t, result); err != nil || other.value("early") != "" {
		t.Errorf("got %v, and the key holds %q", err, other.value("early"))
	}

	// The request is held up, and another node makes the same change first.
	s, link = c.connect(0)
	link.set(stalled)
	check(t, other.commit(create("rival")))
	if err := s.commit(create("rival")); !isChanged(err) {
		t.Errorf("the loser of a race got %v", err)
	}

	// The request is delivered after its repeat has been applied and undone.
	s, link = c.connect(0)
	link.set(stalled)
	link.lateResets.Store(true)
	check(t, s.commit(create("late")))
	check(t, s.commit(change{Key: "late"}))
	received := link.received.Load()
	link.set(open)
	eventually(t, "the member has answered", func() bool { return link.received.Load() > received+50 })
	if other.value("late") != "" {
		t.Error("a commit was applied a second time")
	}
}

func TestANodeWorksWhileAMemberIsCutOff(t *testing.T) {
	inTurn(t)
	c := newTrio(t)
	n := newNode(t, "a", onLoop)
	n.Configure(fmt.Sprintf("%scluster: {etcd: {endpoints: [%q, %q, %q], timeout: %v}}", n.alone, c.members[0].URL, c.members[1].URL, c.members[2].URL, *failoverTimeout))
	n.do("create before --size 16Mi")
	c.cutFromPeers(c.leader())
	for _, command := range []string{"create db --size 16Mi", "mount db --workload w", "unmount db --workload w --wait", "delete db", "delete before"} {
		n.do(command)
	}
	if left := n.do("ls -q"); left != "" {
		t.Errorf("ls shows %q", left)
	}
}
