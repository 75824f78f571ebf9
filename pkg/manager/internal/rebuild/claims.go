package rebuild

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// findClaims adds this node's record of each volume, and its claims.
func (r *Rebuild) findClaims(ctx context.Context) error {
	mounts, err := mountpoint.ReadTable()
	if err != nil {
		return err
	}
	nodes, claims := map[string]*record.Node{}, map[string][]*record.Claim{}
	for _, n := range salvaged[record.Node](r, record.Nodes) {
		nodes[n.Volume.Name] = n
	}
	for _, claim := range salvaged[record.Claim](r, record.Claims) {
		r.relocate(&claim.Path)
		r.relocate(&claim.Made)
		// A stale file's claim counts if it is still mounted, or if only a reboot has unmounted it.
		n := nodes[claim.Volume]
		lasting := claim.Until == "" && !claim.Released
		rebooted := lasting && n != nil && n.Boot != r.Boot
		if !r.copied && (!r.stale && (lasting || r.former == "") || rebooted || mounts.At(claim.Path) != nil) {
			claims[claim.Volume] = append(claims[claim.Volume], claim)
		}
	}
	paths := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.volumes)) {
		v, n, found := r.volumes[name], nodes[name], claims[name]
		if r.former != "" && mounts.At(r.Store.Root.GlobalPath(v.Plugin, name)) != nil { // its device is known by the old path
			return volume.Errorf(volume.ErrInUse, "volume %s is still mounted: move the root back to %s and %v before it is moved, or reboot", name, r.former, volume.DoDrain.Here())
		}
		if v.CheckKnown() == nil && (n == nil || n.CheckKnown() == nil) {
			if r.stale || r.former != "" || n != nil && n.Volume.ID != v.ID {
				n = nil
			}
			n = r.nodeRecord(ctx, v, n, mounts)
			if i := slices.IndexFunc(found, func(claim *record.Claim) bool { return len(claim.MountOptions) > 0 }); i >= 0 {
				n.MountOptions, n.Volume.MountOptions = found[i].MountOptions, found[i].MountOptions
			}
			found = append(found, r.guessClaims(n, found, mounts)...)
			n.Unbound = len(found) > 0
		} else if n == nil { // a later release's records go into the new file as they are
			continue
		}
		for _, claim := range found {
			if !paths[claim.Path] {
				paths[claim.Path] = true
				r.add(store.ClaimInsertion(claim)...)
				r.Claims++
			}
		}
		if r.add(store.Put(record.Nodes+name, n)); n.Top > record.Ground {
			r.add(store.Put(n.HeldKey(), name))
		}
	}
	return nil
}

// nodeRecord returns a record by which the volume may be anywhere on the
// ladder. Recovery then repeats every step up, or every step down.
func (r *Rebuild) nodeRecord(ctx context.Context, v *record.Volume, old *record.Node, mounts mountpoint.Table) *record.Node {
	hold := v.Holds[r.Store.Self.Node]
	n := cmp.Or(old, &record.Node{Boot: r.Boot, NodeID: hold.NodeID, Attachment: hold.Attachment, ReadOnly: hold.ReadOnly || v.Access.ReadOnly()})
	n.Volume, n.Epoch, n.Top, n.Sure, n.Undoing = *v, hold.Epoch, record.Mounted, record.Owned, false
	n.Volume.Holds, n.Opened = nil, v.Layered()
	if p, err := r.set.Describe(ctx, v.Plugin); err == nil {
		n.NodeID = cmp.Or(n.NodeID, p.Info.NodeID)
	}
	if global := mounts.At(r.Store.Root.GlobalPath(v.Plugin, v.Name)); global != nil && n.Global.Path == "" {
		// This is enough for the plugin to know the mount as its own.
		n.Global = volume.GlobalMount{Path: global.Mountpoint, FS: global.FSType, Number: unix.Mkdev(uint32(global.Major), uint32(global.Minor))}
	}
	return n
}

// guessClaims returns a claim for each live bind of the volume's global mount that is not
// a known one. It notes in n the mount options that they share.
func (r *Rebuild) guessClaims(n *record.Node, known []*record.Claim, mounts mountpoint.Table) (claims []*record.Claim) {
	v, root := &n.Volume, r.Store.Root
	global, own := mounts.At(root.GlobalPath(v.Plugin, v.Name)), strings.Join(v.MountOptions, ",")
	for _, mount := range mounts.Binds(root.GlobalPath(v.Plugin, v.Name)) {
		if slices.ContainsFunc(known, func(claim *record.Claim) bool { return claim.Path == mount.Mountpoint }) {
			continue
		}
		added := func(flag string) bool { return !v.Block && hasOption(mount.Options, flag) && !hasOption(own, flag) }
		claim := &record.Claim{Volume: v.Name, Name: v.Name, Path: mount.Mountpoint, Guessed: true, Created: time.Now()}
		claim.Spec = volume.MountSpec{ReadOnly: hasOption(mount.Options, "ro"), NoExec: added("noexec"), NoSuid: added("nosuid"), NoDev: added("nodev")}
		if !v.Block && mount.Root != global.Root {
			claim.Spec.SubPath, _ = filepath.Rel(global.Root, mount.Root) // both are absolute
		}
		workload := filepath.Base(filepath.Dir(filepath.Dir(filepath.Dir(claim.Path))))
		switch name := filepath.Base(claim.Path); {
		case claim.Path == root.WorkloadPath(workload, v.Plugin, name):
			claim.Workload, claim.Name, claim.Made = workload, name, root.WorkloadDir(workload)
		case mountpoint.Within(claim.Path, root.Path), strings.Contains(claim.Path, "/volumes/"+v.Plugin+"/"),
			strings.HasSuffix(claim.Path, "/plugins/"+v.Plugin+"/mounts/"+v.Name):
			continue // the plugin's own, or a copy where the root is bound elsewhere
		default:
			// Nothing says whose it is, or that Berth made the mount point.
			claim.Workload, claim.Target = fmt.Sprintf("recovered-%d", mount.ID), true
			r.warn("nothing says whose claim of volume %s is mounted at %s, so it now belongs to the workload %s: release it under that name, as its former workload no longer has it", v.Name, claim.Path, claim.Workload)
		}
		if len(n.MountOptions) == 0 {
			n.MountOptions = r.guessMountOptions(v, global.Options+","+global.VFSOptions)
		}
		if claim.MountOptions = n.MountOptions; len(n.MountOptions) > 0 {
			v.MountOptions = n.MountOptions
		}
		if claim.NoteFeatures() {
			r.version = record.Newest
		}
		claims = append(claims, claim)
	}
	return claims
}

// guessMountOptions returns the volume's mount options with those that only its mount shows,
// or nil if there are none such. It goes by the options that a disk has only when asked: the
// rest may be a filesystem's defaults, and a directory has those of the filesystem around it.
func (r *Rebuild) guessMountOptions(v *record.Volume, shown string) volume.MountOptions {
	own := strings.Join(v.MountOptions, ",")
	added := slices.DeleteFunc([]string{"noatime", "nodiratime", "nosymfollow", "lazytime", "sync", "dirsync", "discard"}, func(option string) bool {
		return !hasOption(shown, option) || hasOption(own, option)
	})
	if p, err := r.set.Plugin(v.Plugin); err != nil || p.Connect == nil || v.Block || len(added) == 0 {
		return nil
	}
	return append(slices.Clone(v.MountOptions), added...)
}

// hasOption reports whether a list with commas has an option.
func hasOption(list, option string) bool { return slices.Contains(strings.Split(list, ","), option) }
