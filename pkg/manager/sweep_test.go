package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/volume"
)

// pending returns the names of the operations that the catalog has pending, by volume.
func (n *node) pending() map[string][]string {
	volumes, _, volumesErr := n.store.Catalog.Volumes(context.Background())
	snapshots, _, snapshotsErr := n.store.Catalog.Snapshots(context.Background())
	n.must(errors.Join(volumesErr, snapshotsErr))
	names := map[string][]string{}
	add := func(name string, subject ops.Subject) {
		for _, work := range subject.Pending() {
			names[name] = append(names[name], work.Name)
		}
	}
	for _, v := range volumes {
		add(v.Name, ops.Subject{Volume: *v})
	}
	for _, s := range snapshots {
		add(s.Source.Name, ops.Subject{Snapshot: *s})
	}
	return names
}

// cancelAll gives up whatever is pending, which must leave nothing so. A deletion may cover further work.
func cancelAll(t tester, n *node, m *model) {
	for _, name := range slices.Sorted(maps.Keys(n.pending())) {
		work := n.pending()[name]
		result, err := n.Cancel(context.Background(), CancelRequest{Volume: name})
		m.history = append(m.history, fmt.Sprintf("cancel %s on %s: %q, %v", name, n.Node(), result.Left, err))
		if errors.Is(err, volume.ErrInUse) && n.shared != nil { // another node holds it
			continue
		} else if left := n.pending()[name]; err != nil || len(left) > 0 || len(result.Cancelled) < len(work) || len(result.Cancelled) > len(work) && work[0] != "delete" {
			t.Fatalf("cancelling %v gave %+v, %v, and left %v", work, result, err, left)
		}
		// Nothing tells whether a snapshot outlived its deletion, so a user repeats that.
		for _, cancelled := range result.Cancelled {
			if strings.HasSuffix(cancelled.Name, "snapshot") == (cancelled.Snapshot == "") {
				t.Fatalf("only work on a snapshot names one, and all of it does: %+v", cancelled)
			} else if cancelled.Name == "delete-snapshot" {
				m.history = append(m.history, fmt.Sprintf("delete %s again: %v", cancelled.Snapshot, m.deleteSnapshot(context.Background(), n, cancelled.Snapshot)))
			}
		}
	}
}

// The operations come from the manager's own table, so a new one is swept too.
func TestEveryOperationCanBeResumedOrCancelledAfterAKillAtAnyEvent(t *testing.T) {
	t.Parallel()
	for _, operation := range ops.Names() {
		t.Run(operation, func(t *testing.T) {
			t.Parallel()
			seen := false
			for event, killed := int64(1), true; killed; event++ {
				for _, cancel := range []bool{false, true} {
					w, m := newWorld(), newModel()
					n := startNode(t, w, "one", nil)
					if operation == "rekey" {
						w.layer = under("first")
					}
					if operation != "create" {
						n.seed("a")
						m.volumes["a"] = yes
					}
					if operation == "delete-snapshot" || operation == "replace" {
						step{Kind: "snapshot", Volume: "a"}.run(t.Context(), n, m)
					}
					n.fuse.Store(event)
					step{Kind: operation, Volume: "a"}.run(t.Context(), n, m)
					killed = n.plugin.killed()
					n.restart()
					if seen = seen || len(n.pending()) > 0; cancel {
						cancelAll(t, n, m)
					}
					checkConverged(t, w, []*node{n}, m)
					n.must(n.Close())
				}
			}
			if !seen {
				t.Error("no kill left any work pending")
			}
		})
	}
}
