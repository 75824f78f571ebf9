//go:build backends && ceph

package cluster_test

import (
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

var (
	seed   = flag.Uint64("seed", 1, "picks the races' moves and faults")
	rounds = flag.Int("rounds", 20, "the length of each race")
)

func TestRaceOnCeph(t *testing.T) {
	t.Parallel()
	runRace(t, newFleet(t, onCeph(t), hasty))
}

func TestRaceOnCSI(t *testing.T) {
	t.Parallel()
	disk, backend := onCSI(t, csitest.Options{})
	runRace(t, newFleet(t, disk, hasty))
	backend.RequireEmpty()
}

// race has three nodes fight over the volume "db", in rounds. In each, all of them
// make a move at once, and a fault strikes meanwhile.
type race struct {
	*fleet
	dice    *rand.Rand
	journal journal
	racers  []*racer
	// deck deals every fault before it repeats one.
	deck     []fault
	etcdDown bool
}

type racer struct {
	*node
	stopWriting func()
	killed      bool
}

const (
	mount     = "mount db --workload w"
	unmount   = "unmount db --workload w"
	takeOver  = mount + " --take-over"
	force     = takeOver + " --force"
	carryOn   = ""
	calmEvery = 4
)

var moves = []string{mount, mount, unmount, unmount, takeOver, force, force, "detach db --force --node a", "detach db --node b", carryOn, carryOn, carryOn}

type fault struct {
	name   string
	strike func(*race, *racer)
}

var faults = []fault{
	{"kill", func(_ *race, n *racer) { n.agent.Kill(); n.killed = true }},
	{"stall", func(_ *race, n *racer) { n.link.set(stalled) }},
	{"cut", func(_ *race, n *racer) { n.link.set(broken) }},
	{"etcd outage", func(r *race, _ *racer) { r.etcd.Kill(); r.etcdDown = true }},
	{"nothing", func(*race, *racer) {}},
}

func runRace(t *testing.T, f *fleet) {
	r := &race{fleet: f, dice: rand.New(rand.NewPCG(*seed, 0))}
	f.startAgents(f.nodes()...)
	for _, n := range f.nodes() {
		n := &racer{node: n, stopWriting: func() {}}
		r.racers = append(r.racers, n)
		t.Cleanup(func() { n.stopWriting() })
	}
	f.a.insist("create db --size 32Mi --failover 1s")
	check(t, writeSynced(f.a.insist(mount), ""))
	r.calm(r.racers[0])
	for round := 1; round <= *rounds; round++ {
		r.storm(round)
		if round%calmEvery == 0 {
			// The second take-over always has a busy writer to fence.
			order := r.dice.Perm(len(r.racers))
			for _, i := range order[:2] {
				r.calm(r.racers[i])
			}
			if round%(2*calmEvery) == 0 {
				r.failOver(r.racers[order[1]], r.racers[order[2]])
			}
		}
	}

	r.heal()
	for _, n := range r.racers {
		n.stopWriting()
		n.insist(unmount + " --wait")
		n.awaitClean("db")
	}
	f.awaitHolders("db", "")
	text, err := os.ReadFile(filepath.Join(f.b.insist(mount), "data"))
	check(t, err)
	for _, fault := range r.journal.faults(string(text)) {
		t.Error(fault)
	}
	epochs := len(r.journal.writers())
	t.Logf("seed %d: %d synced writes in %d epochs, and %d refused", *seed, len(r.journal.synced), epochs, r.journal.refused)
	if calms := *rounds / calmEvery; epochs <= calms || r.journal.refused < calms {
		t.Error("the volume moved too seldom to prove anything")
	}
	f.b.insist(unmount + " --wait")
	f.c.insist("delete db")
}

func (r *race) storm(round int) {
	var group sync.WaitGroup
	for _, n := range r.racers {
		move, delay := moves[r.dice.IntN(len(moves))], r.delay()
		if move == carryOn {
			continue
		}
		group.Go(func() {
			time.Sleep(delay)
			if !strings.HasPrefix(move, "detach") {
				n.stopWriting()
			}
			result := n.Try(words(move)...)
			r.t.Logf("round %d: node %s: %s: %d %s", round, n.name, move, result.Status, strings.TrimSpace(result.Stderr))
			if result.Status == 0 && strings.HasPrefix(move, mount) {
				_ = r.write(n, strings.TrimSpace(result.Stdout)) // it may have lost the volume already
			}
		})
	}
	if len(r.deck) == 0 {
		for _, i := range r.dice.Perm(len(faults)) {
			r.deck = append(r.deck, faults[i])
		}
	}
	fault, victim := r.deck[0], r.racers[r.dice.IntN(len(r.racers))]
	r.deck = r.deck[1:]
	time.Sleep(2 * r.delay())
	r.t.Logf("round %d: %s, at node %s", round, fault.name, victim.name)
	fault.strike(r, victim)
	// An outage ends within its round. The other faults may last into the next.
	if outage := 6 * r.delay(); r.etcdDown {
		time.Sleep(outage)
		r.etcd.Start()
		r.etcdDown = false
	}
	group.Wait()
	if r.dice.IntN(2) == 0 {
		r.heal()
	}
}

func (r *race) delay() time.Duration { return time.Duration(r.dice.IntN(300)) * time.Millisecond }

// write has a node that has just mounted the volume write to it.
func (r *race) write(n *racer, path string) (err error) {
	for {
		v, err := r.witness.Get(r.t.Context(), manager.GetRequest{Volume: "db"})
		if err == nil {
			for _, hold := range v.Nodes {
				r.journal.learn(hold.Epoch)
			}
			break
		} else if r.t.Context().Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
	n.stopWriting, err = r.journal.write(n.name, path)
	return err
}

func (r *race) heal() {
	for _, n := range r.racers {
		n.link.set(open)
		if n.killed {
			n.agent, n.killed = n.StartAgent(), false
		}
	}
}

// failOver cuts the holder off from etcd, where it goes on writing, until a plain mount elsewhere gets the volume.
func (r *race) failOver(holder, next *racer) {
	holder.link.set(stalled)
	eventually(r.t, "node "+next.name+" writes", func() bool {
		next.stopWriting()
		return r.write(next, next.insist(mount)) == nil
	})
	r.heal()
	holder.awaitClean("db") // which it can do only once its writer has failed
}

// calm ends the faults, after which any node must be able to take the volume and write.
func (r *race) calm(n *racer) {
	r.heal()
	eventually(r.t, "node "+n.name+" writes", func() bool {
		n.stopWriting()
		return r.write(n, n.insist(force)) == nil
	})
	for _, other := range r.racers {
		if other != n {
			other.awaitClean("db") // which it can do only once its writer has failed
		}
	}
}
