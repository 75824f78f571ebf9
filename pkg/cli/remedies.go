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
		for i, s := range r.Snapshots {
			r.Snapshots[i].LastError = advice.Reword(s.LastError, volume.DoCancel.On(s.Volume), volume.DoRecover.Here())
		}
	case *manager.ReleaseResult:
		wordProblems(r.Releasing)
	case *manager.DiscoverResult:
		wordProblems(r.Failed)
	case *manager.RecoverResult:
		wordProblems(r.Failed, r.Stalled, r.Releasing, r.Lost)
	}
}

func wordVolume(v *manager.Volume) {
	v.LastError = advice.Reword(v.LastError, v.Remedies...)
	for i, op := range v.Operations {
		v.Operations[i].Error = advice.Reword(op.Error, v.Remedies...)
	}
}

func wordProblems(lists ...[]manager.Problem) {
	for _, problems := range lists {
		for i, p := range problems {
			problems[i].Error = advice.Reword(p.Error, volume.Remedies(p.Err)...)
		}
	}
}
