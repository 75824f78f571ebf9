package csi

import (
	"context"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// The kernel cannot say whether a published filesystem has other users: the
// driver's own mounts keep it busy, and so may the host's. So the mounts that
// stand before the first claim are noted, and any other is a user.

func (s *site) noteStanding(ctx context.Context, v volume.Volume, global volume.GlobalMount) error {
	found, err := disk.Binder{}.Holders(ctx, volume.HoldersRequest{Volume: v, Global: s.Published})
	if err != nil {
		return err
	}
	standing := []string{global.Path, s.Target, s.Staging}
	for _, holder := range found.Holders {
		if holder.Mount && !slices.Contains(standing, holder.Path) {
			standing = append(standing, holder.Path)
		}
	}
	s.Standing = standing
	return s.save()
}

// isUser tells a user from what the driver and the host have of the volume.
func (s *site) isUser(holder volume.Holder) bool {
	if holder.Mount {
		// A container may have a copy of the host's tree under a prefix.
		return !slices.ContainsFunc(s.Standing, func(mount string) bool { return strings.HasSuffix(holder.Path, mount) })
	}
	under := func(dir string) bool { return isUnder(holder.Path, dir) }
	return under(s.Standing[0]) || under(s.Target) || !slices.ContainsFunc(s.Standing, under)
}

func isUnder(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

func (s *site) users(ctx context.Context, v volume.Volume) ([]volume.Holder, error) {
	// The mount table gives every directory of an NFS export as "/", so it
	// cannot tell one volume from the next. Nor does NFS have a device to lose.
	if strings.HasPrefix(s.Published.FS, "nfs") {
		return nil, nil
	}
	found, err := disk.Binder{}.Holders(ctx, volume.HoldersRequest{Volume: v, Global: s.Published})
	return slices.DeleteFunc(s.withoutNeighbours(found.Holders), func(holder volume.Holder) bool { return !s.isUser(holder) }), err
}

func (s *site) checkUnused(ctx context.Context, v volume.Volume) error {
	return volume.NoEffect(retry.On(ctx, retry.Brief, volume.ErrInUse, func() error {
		users, err := s.users(ctx, v)
		if err != nil || len(users) == 0 {
			return err
		}
		return volume.Errorf(volume.ErrInUse, "it is still mounted or open, perhaps in another mount namespace: stop what uses it")
	}))
}

// Holders implements [volume.HolderFinder]. It leaves out the driver's own mounts.
func (p *Plugin) Holders(ctx context.Context, req volume.HoldersRequest) (volume.HoldersResult, error) {
	s, err := p.node.siteOf(req.Volume, req.Global.Path)
	switch {
	case err != nil:
		return volume.HoldersResult{}, err
	case s.block:
		req.Device = s.Published.Device
		found, err := p.Binder.Holders(ctx, req)
		found.Holders = slices.DeleteFunc(found.Holders, func(holder volume.Holder) bool { return holder.Mount && holder.Path == s.Target })
		return found, err
	case len(s.Standing) == 0 || s.Published.Path == "":
		return p.Binder.Holders(ctx, req)
	}
	users, err := s.users(ctx, req.Volume)
	return volume.HoldersResult{Holders: users}, err
}
