package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// mirror copies a volume's name and settings to where a rebuild would find them: its
// receipt, its snapshots and its tags. The commit that changes them sets Unmirrored, so a
// recovery finishes this. A backend that fails, or is not configured, gives a warning and
// leaves Unmirrored set. It does not undo the change.
func (j *job) mirror(ctx context.Context) error {
	was := j.Volume
	tags := was.CurrentTags(j.Store.Self.Root)
	p, err := j.locked.Set.Plugin(was.Plugin)
	retag := tags != was.Tags && (err != nil || p.SetTags != nil) // a plugin that is not configured may have tags
	if !was.Unmirrored && (!retag || err != nil) {
		return nil
	} else if err := cmp.Or(j.keepReceipt(&was), j.renameSnapshots(ctx)); err != nil {
		j.Retries.Add(was.Name)
		return err
	} else if retag && j.Holds.CheckReach(was.LocalTo) != nil {
		volume.Warn(ctx, fmt.Sprintf("its tags follow when node %s next recovers", was.LocalTo))
		return nil
	}
	if retag && err == nil {
		tagged := was.Volume
		tagged.Tags = tags
		if err = p.SetTags(ctx, volume.SetTagsRequest{Volume: tagged}); err != nil && !answered(err) {
			j.Retries.Add(was.Name)
		}
	}
	if retag && err != nil {
		volume.Warn(ctx, fmt.Sprintf("its tags at the backend are out of date until a recovery can change them: %v", err))
		return nil
	}
	err = j.set(ctx, "mirrored", func(v *record.Volume) {
		if retag && v.Tags.Token == tags.Token {
			v.Tags = tags
		}
		// A call on another node, or under its new name, may have changed it meanwhile.
		v.Unmirrored = v.Name != was.Name || v.Handle != was.Handle || !record.Same(settingsOf(v), settingsOf(&was))
	})
	if errors.Is(err, store.ErrNoVolume) {
		return nil
	} else if err == nil && j.Volume.Unmirrored {
		return j.mirror(ctx)
	}
	return err
}

func (r *Runner) keepReceipt(v *record.Volume) error {
	return r.Store.KeepReceipt(v.ID, record.Receipt{Volume: v})
}

// unmirrored reports whether this node should finish a volume's mirror.
func (r *Runner) unmirrored(v *record.Volume) bool {
	return v.Unmirrored && v.Phase == record.Ready && r.Holds.CheckReach(v.LocalTo) == nil && v.CheckKnown() == nil
}

// renameSnapshots brings the volume's name up to date in its snapshots.
func (j *job) renameSnapshots(ctx context.Context) error {
	snapshots, _, err := j.Store.Catalog.Snapshots(ctx)
	for _, s := range snapshots {
		if err == nil && s.Source.ID == j.Volume.ID && s.Source.Name != j.Volume.Name && s.Phase == record.Ready && s.CheckKnown() == nil {
			_, err = j.Store.Catalog.UpdateSnapshot(ctx, "renamed", s, func(s *record.Snapshot) error {
				s.Source.Name = j.Volume.Name
				return j.Store.KeepReceipt(s.Tags.Token, record.Receipt{Snapshot: s})
			})
		}
	}
	return err
}
