package cli

import (
	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// wordRemedies takes a pointer to a call's result, and turns the library's
// advice in its texts into commands.
func wordRemedies(result any) {
	switch r := result.(type) {
	case *manager.Volume:
		wordVolume(r)
	case *manager.ListResult:
		for i := range r.Volumes {
			wordVolume(&r.Volumes[i])
		}
	case *manager.CancelResult:
		if r.Volume != nil {
			wordVolume(r.Volume)
		}
	case *manager.ListSnapshotsResult:
		wordSnapshots(r.Snapshots)
	case *manager.CreateSnapshotsResult:
		wordSnapshots(r.Snapshots)
	case *manager.ReleaseResult:
		wordProblems(r.Releasing)
	case *manager.DetachAllResult:
		wordProblems(r.Failed)
	case *manager.DiscoverResult:
		wordProblems(r.Failed)
	case *manager.RecoverResult:
		wordProblems(r.Failed, r.Stalled, r.Releasing, r.Lost)
	}
}

func wordSnapshots(snapshots []manager.Snapshot) {
	for i, s := range snapshots {
		snapshots[i].LastError = advice.About(s.Volume, s.LastError)
	}
}

func wordVolume(v *manager.Volume) {
	v.LastError = advice.Reword(v.LastError, v.Remedies...)
	for i, op := range v.Operations {
		v.Operations[i].LastError = advice.Reword(op.LastError, v.Remedies...)
	}
	for i, warning := range v.Warnings {
		v.Warnings[i] = advice.About(v.Name, warning)
	}
	if v.Stats != nil {
		v.Stats.Detail = advice.About(v.Name, v.Stats.Detail)
	}
}

func wordProblems(lists ...[]manager.Problem) {
	for _, problems := range lists {
		for i, p := range problems {
			problems[i].Error = advice.Reword(p.Error, volume.Remedies(p.Err)...)
		}
	}
}
