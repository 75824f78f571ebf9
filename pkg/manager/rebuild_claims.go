package manager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// findClaims adds this node's record of each volume, and its claims.
func (r *rebuild) findClaims(ctx context.Context) error {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	nodes, claims := map[string]*record.Node{}, map[string][]*record.Claim{}
	for _, n := range salvaged[record.Node](r, record.Nodes) {
		nodes[n.Volume.ID] = n
	}
	for _, claim := range salvaged[record.Claim](r, record.Claims) {
		claims[claim.Volume] = append(claims[claim.Volume], claim)
	}
	paths := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.volumes)) {
		v := r.volumes[name]
		n := r.nodeRecord(ctx, v, nodes[v.ID])
		found := claims[name]
		path := r.m.root.GlobalPath(v.Plugin, name)
		if at := slices.IndexFunc(mounts, func(mount *mountinfo.Info) bool { return mount.Mountpoint == path }); at >= 0 {
			global := mounts[at]
			found = append(found, r.guessClaims(v, global, mounts)...)
			if n.Global.Path == "" { // enough for the plugin to know the mount as its own
				n.Global = volume.GlobalMount{Path: path, FS: global.FSType, Number: unix.Mkdev(uint32(global.Major), uint32(global.Minor))}
			}
		}
		for _, claim := range found {
			if !paths[claim.Path] {
				paths[claim.Path] = true
				r.add(append(claimIndexes(claim), put(claim.Key(), claim))...)
				r.result.Claims++
				n.Unbound = true
			}
		}
		r.add(put(record.Nodes+name, n), put(record.Held+v.Plugin+"/"+name, name))
	}
	return nil
}

// nodeRecord returns a record by which the volume may be anywhere on the
// ladder. Recovery then repeats every step up, or every step down.
func (r *rebuild) nodeRecord(ctx context.Context, v *record.Volume, old *record.Node) *record.Node {
	hold := v.Holds[r.m.self.Node]
	n := cmp.Or(old, &record.Node{Boot: r.m.boot, NodeID: hold.NodeID, Attachment: hold.Attachment, ReadOnly: hold.ReadOnly || v.Access.ReadOnly()})
	n.Volume, n.Epoch, n.Top, n.Sure, n.Undoing = *v, hold.Epoch, record.Mounted, record.Owned, false
	n.Volume.Holds = nil
	if p, err := r.m.setup.Load().describe(ctx, v.Plugin); err == nil {
		n.NodeID = cmp.Or(n.NodeID, p.info.NodeID)
	}
	return n
}

// guessClaims returns a claim for each live bind of the volume's global mount.
func (r *rebuild) guessClaims(v *record.Volume, global *mountinfo.Info, mounts []*mountinfo.Info) (claims []*record.Claim) {
	root := r.m.root
	for _, mount := range mounts {
		if mount.Major != global.Major || mount.Minor != global.Minor || !mountpoint.Within(mount.Root, global.Root) {
			continue
		}
		claim := &record.Claim{Volume: v.Name, Name: v.Name, Path: mount.Mountpoint, Guessed: true, Created: time.Now()}
		claim.Spec = volume.MountSpec{ReadOnly: slices.Contains(strings.Split(mount.Options, ","), "ro")}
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
		}
		claims = append(claims, claim)
	}
	return claims
}
