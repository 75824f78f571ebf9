package csi

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

// errAbsent marks a publish that succeeded without the volume appearing.
var errAbsent = errors.New("not published")

// MountDevice implements [volume.DeviceMounter] with NodeStageVolume and
// NodePublishVolume. It verifies a volume that is mounted without the driver.
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	unlock, err := p.caller.lock(ctx, req.Volume.Handle)
	if err != nil {
		return volume.GlobalMount{}, err
	}
	defer unlock()
	s, err := p.node.siteOf(req.Volume, req.Path)
	if err != nil {
		return volume.GlobalMount{}, err
	}
	if s.Releasing {
		if err := p.node.release(ctx, req.Volume, s); err != nil {
			return volume.GlobalMount{}, err
		}
	}
	found, err := s.look()
	switch {
	case errors.Is(err, volume.ErrNotFound):
		err = p.node.publishAfresh(ctx, req, s)
	case errors.Is(err, volume.ErrUnavailable) && s.noted && !s.block:
		err = p.node.republish(ctx, req, s, errDead)
	case err != nil:
	case s.isForeign(found, req.Previous):
		err = errForeign(s)
	case p.caller.config.isForAnother(s, req.Workload):
		err = p.node.republish(ctx, req, s, nil)
	case !s.shows(found):
		err = p.node.publish(ctx, req, s)
	}
	if err != nil {
		return volume.GlobalMount{}, err
	}
	global, err := s.expose(ctx, req)
	if err == nil && s.Standing == nil && !s.block {
		err = s.noteStanding(ctx, req.Volume, global)
	}
	return global, afterEffects(err)
}

// isForeign reports whether what is at the target is not the driver's doing for
// this volume. Recorded is the manager's record of this boot, if it has one.
func (s *site) isForeign(found, recorded volume.GlobalMount) bool {
	switch {
	case !s.noted: // a private target has the volume's own name
		return !s.block && filepath.Base(s.Target) != filepath.Base(s.file) && (found.Number != recorded.Number || found.Inode != recorded.Inode)
	case recorded.Path == "" || s.Published.Path == "":
		return false
	}
	return !s.shows(found)
}

func errForeign(s *site) error {
	return volume.NoEffect(volume.Errorf(volume.ErrConflict, "what is mounted at %s is not what the CSI driver published for this volume: unmount it", s.Target))
}

// errDead is for a mount such as a FUSE driver leaves when it restarts.
var errDead = volume.NoEffect(volume.Errorf(volume.ErrConflict, "what the CSI driver published is dead: release all of its claims, then mount it again"))

// republish replaces what is published. If that has users, it stays, and the result is inUse.
func (n nodeService) republish(ctx context.Context, req volume.MountDeviceRequest, s *site, inUse error) error {
	err := n.takeDown(ctx, volume.UnmountDeviceRequest{Volume: req.Volume, Global: req.Previous, Path: req.Path}, s, true)
	if errors.Is(err, volume.ErrInUse) {
		return inUse
	} else if err != nil {
		return err
	}
	return afterEffects(n.publish(ctx, req, s))
}

// publishAfresh publishes at a target that shows nothing.
func (n nodeService) publishAfresh(ctx context.Context, req volume.MountDeviceRequest, s *site) error {
	restoring, unclaimed := s.noted, req.Previous.Path == ""
	if unclaimed {
		s.Standing = nil
	}
	err := n.publish(ctx, req, s)
	if restoring && unclaimed && errors.Is(err, errAbsent) {
		// The driver trusts its record of mounts that a reboot took away.
		if err = n.release(ctx, req.Volume, s); err == nil {
			err = n.publish(ctx, req, s)
		}
		return afterEffects(err)
	}
	return err
}

// publish has the driver put the volume at the target, and checks that it did.
func (n nodeService) publish(ctx context.Context, req volume.MountDeviceRequest, s *site) error {
	v := req.Volume
	var err error
	if v.Spec, err = withLabel(v.Spec, req.SELinuxLabel); err != nil {
		return err
	}
	driver, err := n.reach(ctx)
	if err != nil {
		return err
	}
	staging := n.config.stagingFor(driver.abilities, s)
	var stageSecret volume.Secret
	if staging != "" {
		if stageSecret, err = n.secret(ctx, v.Secrets.Stage); err != nil {
			return err
		}
	}
	publishSecret, err := n.secret(ctx, v.Secrets.Publish)
	if err != nil {
		return err
	}
	// The driver may keep the first secret, and repeat it in the second call's error.
	c := call{volume: v.Name, hidden: hiddenText(v.MountOptions, stageSecret, publishSecret)}

	if s.Published, s.Workload = (volume.GlobalMount{}), ""; n.config.PodInfo {
		s.Workload = req.Workload
	}
	if err := s.prepare(staging != "", n.config.CreateTarget); err != nil {
		return err
	}
	if staging != "" {
		c.method = "NodeStageVolume"
		if _, err := invoke(ctx, n.link, c, func(ctx context.Context, driver *session) (*pb.NodeStageVolumeResponse, error) {
			return driver.NodeStageVolume(ctx, &pb.NodeStageVolumeRequest{
				VolumeId: v.Handle, PublishContext: req.Attachment.Context, VolumeContext: v.Context,
				StagingTargetPath: staging, VolumeCapability: capabilityOf(v.Spec), Secrets: stageSecret,
			})
		}); err != nil {
			return afterEffects(err)
		}
	}
	c.method = "NodePublishVolume"
	if _, err := invoke(ctx, n.link, c, func(ctx context.Context, driver *session) (*pb.NodePublishVolumeResponse, error) {
		return driver.NodePublishVolume(ctx, &pb.NodePublishVolumeRequest{
			VolumeId: v.Handle, PublishContext: req.Attachment.Context, VolumeContext: n.publishContext(req),
			StagingTargetPath: staging, TargetPath: n.config.forDriver(s.Target),
			VolumeCapability: capabilityOf(v.Spec), Readonly: req.ReadOnly, Secrets: publishSecret,
		})
	}); err != nil {
		return afterEffects(err)
	}
	if s.Published, err = s.appeared(); err != nil {
		return err
	}
	if !s.block {
		warnOfOutcome(ctx, req.Volume, s.Published, req.ReadOnly)
	}
	return s.save()
}

// withLabel adds the mount option that gives a filesystem an SELinux context.
func withLabel(spec volume.Spec, label string) (volume.Spec, error) {
	if strings.ContainsAny(label, "\"\\\x00") {
		return spec, volume.NoEffect(volume.Errorf(volume.ErrInvalid, "%q is not an SELinux label", label))
	}
	if label == "" || spec.Block {
		return spec, nil
	}
	// A kernel without SELinux would refuse the option.
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err == nil {
		spec.MountOptions = append(slices.Clone(spec.MountOptions), `context="`+label+`"`)
	}
	return spec, nil
}

// prepare notes the site, and makes the paths that are the caller's to make.
func (s *site) prepare(stages, createTarget bool) error {
	if err := s.save(); err != nil {
		return err
	}
	dirs := []string{filepath.Dir(s.Target)}
	if stages {
		dirs = append(dirs, s.Staging)
	}
	if createTarget && !s.block {
		dirs = append(dirs, s.Target)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return err
		}
	}
	if _, err := os.Lstat(s.Target); err != nil && createTarget && s.block {
		return os.WriteFile(s.Target, nil, 0o600)
	}
	return nil
}

// appeared returns what the driver published, unless that is no volume at all.
func (s *site) appeared() (volume.GlobalMount, error) {
	found, err := s.look()
	var problem string
	switch {
	case errors.Is(err, volume.ErrNotFound) && s.block && isMounted(s.Target):
		return volume.GlobalMount{}, volume.Errorf(volume.ErrUnsupported, "the CSI driver published no block device, so it offers no raw block: use a volume with a filesystem")
	case errors.Is(err, volume.ErrNotFound):
		problem = "nothing appeared at " + s.Target + ": run the driver in this mount namespace, or share that path with it both ways (see pathRoot)"
	case err != nil:
		return volume.GlobalMount{}, afterEffects(err)
	case !s.block && sameFile(s.Target, s.Staging) && !isMounted(s.Staging):
		problem = "it published the bare staging directory in place of the volume: see the driver's log"
	default:
		return found, nil
	}
	return volume.GlobalMount{}, &failure{class: volume.ErrUnavailable, cause: errAbsent, text: "CSI NodePublishVolume succeeded, but " + problem}
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// expose puts what is at a private target at the global path.
func (s *site) expose(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	switch {
	case s.block:
		req.Device = s.Published.Device
		return (&disk.Mounter{}).MountDevice(ctx, req)
	case s.Target == req.Path:
		return s.Published, nil
	}
	if err := os.MkdirAll(req.Path, 0o750); err != nil {
		return volume.GlobalMount{}, err
	}
	if _, err := (disk.Binder{}).SetUp(ctx, volume.SetUpRequest{Volume: req.Volume, Global: s.Published, Path: req.Path, MountSpec: volume.MountSpec{ReadOnly: req.ReadOnly}}); err != nil {
		return volume.GlobalMount{}, err
	}
	return disk.Inspect(req.Path)
}
