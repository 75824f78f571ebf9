package ops

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestPending(t *testing.T) {
	ready := func(change func(*record.Volume)) Subject {
		v := record.Volume{Volume: volume.Volume{ID: "id"}, Phase: record.Ready, Contents: record.Formatted}
		change(&v)
		return Subject{Volume: v}
	}
	snapshot := func(phase record.Phase) Subject {
		return Subject{Snapshot: record.Snapshot{Snapshot: volume.Snapshot{Tags: volume.Tags{Token: "id"}}, Phase: phase}}
	}
	for i, c := range []struct {
		subject Subject
		want    string
	}{
		{Subject{}, ""},
		{ready(func(*record.Volume) {}), ""},
		{ready(func(v *record.Volume) { v.Behind = true }), ""},
		{ready(func(v *record.Volume) { v.Phase = record.Creating }), "create"},
		{ready(func(v *record.Volume) { v.Phase, v.Growing, v.Contents = record.Deleting, true, record.Wiping }), "delete"},
		{ready(func(v *record.Volume) { v.Growing, v.Contents = true, record.Wiping }), "expand wipe"},
		{ready(func(v *record.Volume) { v.Repairing = true }), "repair"},
		{ready(func(v *record.Volume) { v.Rekey = &record.Rekey{} }), "rekey"},
		{ready(func(v *record.Volume) { v.Phase = "migrating" }), ""},
		{ready(func(v *record.Volume) { v.Phase, v.Features = record.Deleting, []record.Feature{"later"} }), ""},
		{snapshot(record.Creating), "snapshot"},
		{snapshot(record.Ready), ""},
		{snapshot(record.Deleting), "delete-snapshot"},
	} {
		var names []string
		for _, work := range c.subject.Pending() {
			names = append(names, work.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestWhenWorkStalls(t *testing.T) {
	const never = 100
	for cause, want := range map[error]int{
		volume.ErrInvalid: 1, volume.ErrUnsupported: 1, volume.ErrNeedsRepair: 1,
		errors.New("internal error"): 8, volume.ErrNoSpace: 8, volume.ErrConflict: 8,
		volume.ErrUnavailable: never, volume.ErrInUse: never, context.Canceled: never, backend.ErrNotConfigured: never,
	} {
		tries, attempts := 0, record.Attempts{}
		for ; tries < never && !attempts.Stalled; tries++ {
			attempts = afterFailure(attempts, cause)
		}
		if tries != want {
			t.Errorf("%v: tried %d times, want %d", cause, tries, want)
		}
	}
}
