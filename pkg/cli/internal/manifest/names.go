package manifest

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager"
)

// storage tells backend volumes apart, as far as a manifest can.
type storage struct{ plugin, handle, monitors string }

func (p *plan) storage() storage {
	return storage{p.request.Plugin, p.request.Handle, p.request.Parameters["monitors"]}
}

// chooseNames names each volume after its claim. Where that name is another
// volume's, it falls back to NAMESPACE.CLAIM and then to the PersistentVolume's
// own name. A volume that Berth already has keeps the name it has.
func chooseNames(plans []*plan, known []manager.Volume) {
	taken, nameOf := map[string]bool{}, map[storage]string{}
	for _, v := range known {
		taken[v.Name], nameOf[storage{v.Plugin, v.Handle, v.Parameters["monitors"]}] = true, v.Name
	}
	// wanted counts every volume of the file, so that a name does not depend on
	// which of them can be imported today.
	wanted, live := map[string]map[string]bool{}, map[string]bool{}
	for _, p := range plans {
		if wanted[p.claim.Name] == nil {
			wanted[p.claim.Name] = map[string]bool{}
		}
		wanted[p.claim.Name][p.claim.namespace()] = true
		live[p.claim.path()] = live[p.claim.path()] || !p.released
	}

	first := map[storage]*plan{}
	for _, p := range plans {
		if p.item.Result != "" {
			continue
		}
		if twin := first[p.storage()]; twin != nil {
			p.settleAsTwinOf(twin)
			continue
		}
		first[p.storage()] = p
		if p.request.Name, p.known = nameOf[p.storage()]; p.known {
			continue
		}
		var names []string
		if superseded := p.released && live[p.claim.path()]; p.claim.Name != "" && !superseded {
			if len(wanted[p.claim.Name]) == 1 {
				names = append(names, p.claim.Name)
			}
			names = append(names, p.claim.namespace()+"."+p.claim.Name)
		}
		// If the last name is taken too, the manager refuses it and says why.
		p.request.Name = cmp.Or(append(slices.DeleteFunc(names, func(name string) bool { return taken[name] }), p.item.Name)...)
		taken[p.request.Name] = true
		if p.claim.Name != "" && p.request.Name != p.claim.Name {
			p.item.warn("it is named %s, because another volume also goes by %s", p.request.Name, p.claim.Name)
		}
	}
}

// settleAsTwinOf deals with a second PersistentVolume for the same storage.
func (p *plan) settleAsTwinOf(twin *plan) {
	p.request.Name, p.item.Warnings = twin.request.Name, nil
	if p.item.Name == twin.item.Name && reflect.DeepEqual(p.request, twin.request) {
		p.item.set(Ignored, "it is in the file twice")
	} else {
		p.item.set(Failed, "PersistentVolume %s is %s too, and a volume has one name: remove one of them", twin.item.Name, p.request.Handle)
	}
}

// reportClaims accounts for the claims, which only lend their names.
func reportClaims(claims []claim, plans []*plan) []Item {
	boundTo := map[string]string{}
	for _, p := range plans {
		if !p.released {
			boundTo[p.claim.path()] = p.item.Name
		}
	}
	var items []Item
	for _, c := range claims {
		item := Item{Kind: kindClaim, Name: c.Metadata.path()}
		selects := len(c.Spec.Selector.Labels)+len(c.Spec.Selector.Expressions) > 0
		switch pv := boundTo[item.Name]; {
		case pv != "":
			item.set(Ignored, "it only gives its name to PersistentVolume %s", pv)
			if selects {
				item.warn("its selector is not used, as it is already bound")
			}
		case selects:
			item.set(Unsupported, "Berth does not bind claims by selector: set spec.volumeName to a PersistentVolume in the file")
		case c.Spec.VolumeName != "":
			item.set(Ignored, "the file has no PersistentVolume %s that is bound to it", c.Spec.VolumeName)
		default:
			item.set(Ignored, "it is bound to no volume: make one with berth create %s", c.Metadata.Name)
		}
		items = append(items, item)
	}
	return items
}
