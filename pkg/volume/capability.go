package volume

import "slices"

// Capability names one ability of a plugin. More may be added.
type Capability string

// The capabilities, each with the interface that brings it.
const (
	CanProvision    Capability = "provision"     // Provisioner
	CanDelete       Capability = "delete"        // Deleter
	CanList         Capability = "list"          // Lister
	CanCapacity     Capability = "capacity"      // CapacityReporter
	CanBlock        Capability = "block"         // DeviceMounter, for raw block volumes
	CanExpand       Capability = "expand"        // Expander
	CanExpandOnline Capability = "expand-online" // Expander, while the volume is attached
	CanSnapshot     Capability = "snapshot"      // Snapshotter, and Provisioner with a snapshot as source
	CanClone        Capability = "clone"         // Snapshotter, and Provisioner with a volume as source
	CanWipe         Capability = "wipe"          // Wiper
	CanRepair       Capability = "repair"        // Repairer
	CanStats        Capability = "stats"         // StatsReporter
	CanFence        Capability = "fence"         // Fencer
)

// Capabilities returns what p can do: what it implements, less info.Lacks.
func Capabilities(p Plugin, info Info) []Capability {
	var all []Capability
	add := func(has bool, abilities ...Capability) {
		if has {
			all = append(all, abilities...)
		}
	}
	add(is[Provisioner](p), CanProvision)
	add(is[Deleter](p), CanDelete)
	add(is[Lister](p), CanList)
	add(is[CapacityReporter](p), CanCapacity)
	add(is[DeviceMounter](p), CanBlock)
	add(is[Expander](p), CanExpand, CanExpandOnline)
	add(is[Snapshotter](p), CanSnapshot, CanClone)
	add(is[Wiper](p) && is[Connector](p), CanWipe)
	add(is[Repairer](p) && is[Connector](p), CanRepair)
	add(is[StatsReporter](p), CanStats)
	add(is[Fencer](p), CanFence)
	return slices.DeleteFunc(all, func(c Capability) bool { return slices.Contains(info.Lacks, c) })
}

func is[T any](p Plugin) bool {
	_, ok := As[T](p)
	return ok
}

// As finds an ability, such as [Expander]. A plugin with a method Unwrap() Plugin is
// a wrapper, and has every ability of the one inside that it does not implement
// itself. To take an ability over, it needs all of that interface's methods.
func As[T any](p Plugin) (T, bool) {
	for {
		ability, ok := p.(T)
		wrapper, wraps := p.(interface{ Unwrap() Plugin })
		if ok || !wraps {
			return ability, ok
		}
		p = wrapper.Unwrap()
	}
}
