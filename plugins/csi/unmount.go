package csi

import (
	"context"
	"errors"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

// UnmountDevice implements [volume.DeviceMounter] with NodeUnpublishVolume and
// NodeUnstageVolume. It returns [volume.ErrInUse] for the users that it can
// see, and only before the driver has been asked to undo anything.
func (p *Plugin) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	unlock, err := p.caller.lock(ctx, req.Volume.Handle)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := p.node.siteOf(req.Volume, req.Path)
	if err != nil {
		return err
	}
	found, err := s.look()
	if err == nil && s.isForeign(found, req.Global) {
		if !s.noted {
			return nil // the driver was never asked for it
		}
		return errForeign(s)
	}
	// What is known of the mount is void once its numbers may have been reused.
	current := err == nil && s.shows(found) ||
		req.Global.Path != "" && (!errors.Is(err, volume.ErrNotFound) || s.staged())
	return p.node.takeDown(ctx, req, s, current)
}

// takeDown releases the volume unless it has users. Current says that what the
// site has noted of the mount still holds.
func (n nodeService) takeDown(ctx context.Context, req volume.UnmountDeviceRequest, s *site, current bool) error {
	if current && !s.Releasing && s.Standing != nil {
		if err := s.checkUnused(ctx, req.Volume); err != nil {
			return err
		}
	}
	// A driver that is down leaves the volume whole.
	if _, err := n.reach(ctx); err != nil {
		return err
	}
	if !s.Releasing {
		if err := s.conceal(ctx, req, current); err != nil {
			return err
		}
	}
	return afterEffects(n.release(ctx, req.Volume, s))
}

// conceal undoes expose. For raw block, that is also the check for users.
func (s *site) conceal(ctx context.Context, req volume.UnmountDeviceRequest, current bool) error {
	switch {
	case s.block:
		if current {
			req.Device = s.Published.Device
		}
		if err := (&disk.Mounter{}).UnmountDevice(ctx, req); err != nil || req.Device.Path == "" {
			return err
		}
		return disk.CheckUnused(req.Device)
	case s.Target == req.Path:
		return nil
	}
	bound := req.Global
	if bound.Path == "" {
		bound = s.Published
	}
	if err := (disk.Binder{}).TearDown(ctx, volume.TearDownRequest{Volume: req.Volume, Global: bound, Path: req.Path}); err != nil {
		return err
	}
	if isMounted(req.Path) {
		return nil // someone else's
	}
	return removeIfThere(req.Path)
}

// release has the driver undo publish, and checks that it did.
func (n nodeService) release(ctx context.Context, v volume.Volume, s *site) error {
	driver, err := n.reach(ctx)
	if err != nil {
		return err
	}
	s.Releasing = true
	if err := s.save(); err != nil {
		// A full disk must not keep a volume attached.
		n.host.Log.Warn("cannot note the release of a CSI volume", "volume", v.Name, "error", err)
	}
	// An error may repeat what the driver was given earlier. A secret that has gone is no obstacle.
	stageSecret, _ := n.secret(ctx, v.Secrets.Stage)
	publishSecret, _ := n.secret(ctx, v.Secrets.Publish)
	c := call{method: "NodeUnpublishVolume", volume: v.Name, classes: undoClasses, hidden: hiddenText(v.MountOptions, stageSecret, publishSecret)}
	wasPublished := s.published()
	if _, err := invoke(ctx, n.link, c, func(ctx context.Context, driver *session) (*pb.NodeUnpublishVolumeResponse, error) {
		return driver.NodeUnpublishVolume(ctx, &pb.NodeUnpublishVolumeRequest{VolumeId: v.Handle, TargetPath: n.config.forDriver(s.Target)})
	}); err != nil {
		// Some drivers fail where there is nothing to unpublish. One that has just
		// unmounted may have more to undo, so that failure stands until the next try.
		if wasPublished || !isFinal(codeOf(err)) {
			return afterEffects(err)
		}
		n.host.Log.Info("the CSI driver fails to unpublish a volume that is not published", "volume", v.Name, "error", err)
	}
	if s.published() {
		return errStayed(c.method, s.Target)
	}
	n.tidy(v, s.Target)

	if staging := n.config.stagingFor(driver.abilities, s); staging != "" {
		c.method = "NodeUnstageVolume"
		if _, err := invoke(ctx, n.link, c, func(ctx context.Context, driver *session) (*pb.NodeUnstageVolumeResponse, error) {
			return driver.NodeUnstageVolume(ctx, &pb.NodeUnstageVolumeRequest{VolumeId: v.Handle, StagingTargetPath: staging})
		}); err != nil {
			return afterEffects(err)
		}
	}
	if s.staged() {
		return errStayed("NodeUnstageVolume", s.Staging)
	}
	n.tidy(v, s.Staging)
	return s.forget()
}

func errStayed(method, path string) error {
	return volume.Errorf(volume.ErrUnavailable, "the volume is still at %s after CSI %s: see the driver's log, and check that its unmounts reach this mount namespace", path, method)
}

// tidy removes a former mount point. Files that the driver left in it stay.
func (n nodeService) tidy(v volume.Volume, path string) {
	if err := removeIfThere(path); err != nil {
		n.host.Log.Warn("the CSI driver left something behind", "volume", v.Name, "error", err)
	}
}
