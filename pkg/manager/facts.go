package manager

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// facts is what the stores say of one volume.
type facts struct {
	name   string
	volume *record.Volume // nil if it cannot be read
	node   *record.Node   // nil if this node has no record
	claims []*record.Claim
	// elsewhere has the claims that other nodes have published, by node.
	elsewhere map[string][]*record.Claim
	silent    []string // nodes
	// unusable says why a record is damaged or not understood.
	unusable error
}

func (f *facts) onLadder() bool {
	return f.node != nil && (f.node.Top > record.Ground || len(f.claims) > 0)
}

// listed reports whether there is anything to show.
func (f *facts) listed() bool { return f.volume != nil || f.unusable != nil || f.onLadder() }

// checkKnown notes whether any of the records is a later release's.
func (f *facts) checkKnown() {
	if f.volume != nil {
		f.unusable = cmp.Or(f.unusable, f.volume.CheckKnown())
	}
	if f.node != nil {
		f.unusable = cmp.Or(f.unusable, f.node.CheckKnown())
	}
	for _, claim := range f.claims {
		f.unusable = cmp.Or(f.unusable, claim.CheckKnown())
	}
}

// gather reads one volume's facts. It reads the catalog's record only if known is
// zero, and with local only where that lies on this node.
func (w viewer) gather(ctx context.Context, name string, known *record.Volume, local bool) (f facts, err error) {
	s := w.Store
	f.name = name
	defer f.checkKnown()
	if f.node, err = store.Read[record.Node](ctx, s.Local, record.Nodes+name); errors.Is(err, record.ErrDamaged) {
		f.unusable = err
	} else if err != nil {
		return f, err
	}
	var damaged []string
	if f.claims, damaged, err = store.ReadAll[record.Claim](ctx, s.Local, record.Claims+name+"/"); err != nil {
		return f, err
	} else if len(damaged) > 0 {
		f.unusable = record.Damaged(damaged[0])
	}
	if local && s.Cluster != nil {
		if !f.onLadder() {
			err = volume.Errorf(volume.ErrNotFound, "this node does not have it")
		}
		return f, err
	} else if f.volume = known; known.ID == "" {
		f.volume, err = s.Catalog.Volume(ctx, name)
	}
	switch {
	case errs.IsAny(err, record.ErrDamaged, record.ErrNewer):
		f.unusable = err
	case err != nil && f.node != nil && f.node.Top > record.Ground:
		// This node's own copy serves while the catalog does not.
		f.node.LastError, f.node.Remedies = cmp.Or(f.node.LastError, "the catalog: "+err.Error()), append(f.node.Remedies, volume.Remedies(err)...)
	case err != nil:
		return f, err
	case len(w.Holds.Others(f.volume)) > 0:
		uses, err := w.Uses.Published(ctx, f.volume.ID+"/")
		if f.elsewhere = uses[f.volume.ID]; err == nil {
			f.silent, err = w.Members.Silent(ctx)
		}
		return f, err
	}
	return f, nil
}

func (w viewer) gatherAll(ctx context.Context, local bool) (map[string]*facts, error) {
	s, all := w.Store, map[string]*facts{}
	of := func(name string) *facts {
		if all[name] == nil {
			all[name] = &facts{name: name}
		}
		return all[name]
	}
	if !local || s.Cluster == nil {
		volumes, damaged, err := s.Catalog.Volumes(ctx)
		if err != nil {
			return nil, err
		}
		uses, err := w.Uses.Published(ctx, "")
		var silent []string
		if err == nil && slices.ContainsFunc(volumes, func(v *record.Volume) bool { return len(w.Holds.Others(v)) > 0 }) {
			silent, err = w.Members.Silent(ctx)
		}
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			of(v.Name).volume, of(v.Name).elsewhere, of(v.Name).silent = v, uses[v.ID], silent
		}
		for _, key := range damaged {
			of(s.Catalog.NameOfDamaged(ctx, key)).unusable = record.Damaged(key)
		}
	}
	nodes, damagedNodes, nodesErr := store.ReadAll[record.Node](ctx, s.Local, record.Nodes)
	claims, damagedClaims, claimsErr := store.ReadAll[record.Claim](ctx, s.Local, record.Claims)
	for _, n := range nodes {
		of(n.Volume.Name).node = n
	}
	for _, claim := range claims {
		of(claim.Volume).claims = append(of(claim.Volume).claims, claim)
	}
	for _, key := range append(damagedNodes, damagedClaims...) {
		of(record.Part(key, 1)).unusable = record.Damaged(key)
	}
	for _, f := range all {
		f.checkKnown()
	}
	return all, cmp.Or(nodesErr, claimsErr)
}
