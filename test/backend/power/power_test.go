//go:build backends

// Package power cuts a guest's power in the middle of a busy mix of operations,
// boots it again, and checks what recovery makes of the disk.
package power

import (
	"encoding/json"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/rig"
)

var (
	cuts    = flag.Int("cuts", 3, "how many times to cut the power")
	limit   = flag.Duration("for", 0, "makes no further cut after this time")
	seed    = flag.Uint64("seed", 1, "picks the operations and the moments of the cuts")
	rootFS  = flag.String("root-fs", "ext4", "the filesystem that holds the root and the images")
	volumes = flag.String("volumes", "ext4,ext4,ext4,"+raw, "one caller for each entry, with volumes of that filesystem")
)

const orderVar = "BERTH_TEST_POWER"

var check = loopnode.Check

// order tells the guest what to do in one boot.
type order struct {
	Journal, RootFS string
	Volumes         []string
	Seed            uint64
	// Last is the journal's latest entry of each item.
	Last map[string]entry
	// The guest asks for the cut at this event of the manager, counted from the
	// start of the mix or, if Early, of recovery. With 0 it clears the node instead.
	Event int64
	Early bool
	// Cancel has the guest give up unfinished copies before it recovers.
	Cancel bool
}

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run, rig.FetchVM)) }

// Each boot checks what the last cut left, and then works until the next.
func TestPromise5PowerLoss(t *testing.T) {
	if rig.InGuest() {
		var o order
		check(t, json.Unmarshal([]byte(os.Getenv(orderVar)), &o))
		live(t, o)
		return
	}
	m := newMachine(t, *cuts+1)
	random := rand.New(rand.NewPCG(*seed, 0))
	plan := func() order {
		return order{RootFS: *rootFS, Volumes: strings.Split(*volumes, ","), Seed: random.Uint64()}
	}
	interrupted := map[string]int{}
	cut := 0
	for began := time.Now(); cut < *cuts && (*limit == 0 || time.Since(began) < *limit); {
		cut++
		o := plan()
		o.Event, o.Cancel = 300+random.Int64N(400), cut%2 == 0
		if o.Early = cut%8 == 0; o.Early {
			o.Event = 1 + random.Int64N(40)
		}
		// The delay reaches into the steps between two events, such as mkfs.
		delay := time.Duration(random.IntN(2)*random.IntN(200)) * time.Millisecond
		m.run(t, o, delay)
		inFlight := readJournal(t, m.journal).inFlight()
		for _, operation := range inFlight {
			interrupted[operation]++
		}
		t.Logf("cut %d at %.0fs, %v past event %d (early: %t), interrupted %v", cut, time.Since(began).Seconds(), delay, o.Event, o.Early, inFlight)
	}
	m.run(t, plan(), 0)

	acknowledged := readJournal(t, m.journal).acknowledged
	t.Logf("%d cuts with seed %d\nacknowledged: %v\ninterrupted: %v", cut, *seed, acknowledged, interrupted)
	if len(interrupted) == 0 {
		t.Error("no cut interrupted an operation")
	}
	// A short run may well miss one of the rarer operations.
	required := []string{"create", "mount", "write"}
	if cut >= 20 {
		required = slices.Sorted(maps.Keys(operations))
	}
	for _, operation := range required {
		if acknowledged[operation] == 0 {
			t.Errorf("the mix never completed %q", operation)
		}
	}
}
