package csi

import (
	"context"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// statsTimeout is short, as the volume's other calls wait meanwhile.
	statsTimeout = 5 * time.Second
	// statsPatience is how long Stats waits for another call on the volume to end.
	statsPatience = 250 * time.Millisecond
)

// Stats implements [volume.StatsReporter]. Health is the mount's own. Usage is
// from NodeGetVolumeStats, or the kernel's if the driver lacks that, is down, or
// is busy with the volume.
func (p *Plugin) Stats(ctx context.Context, req volume.StatsRequest) (volume.Stats, error) {
	stats, err := p.Binder.Stats(ctx, req)
	if err != nil || stats.Health == volume.HealthDead || stats.Health == volume.HealthUnknown {
		return stats, err
	}
	usages, err := p.node.usages(ctx, req)
	if err != nil {
		p.caller.host.Log.Debug("no stats from the CSI driver", "volume", req.Volume.Name, "error", err)
	}
	for _, usage := range usages {
		figures := volume.Usage{Total: usage.GetTotal(), Used: usage.GetUsed(), Available: usage.GetAvailable()}
		switch {
		case figures.Total <= 0:
		case usage.GetUnit() == pb.VolumeUsage_BYTES:
			stats.Bytes = figures
		case usage.GetUnit() == pb.VolumeUsage_INODES:
			stats.Inodes = figures
		}
	}
	return stats, nil
}

func (n nodeService) usages(ctx context.Context, req volume.StatsRequest) ([]*pb.VolumeUsage, error) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	node, err := n.connect(ctx)
	if err != nil || !node.nodeHas(nodeCanReportStats) {
		return nil, err
	}
	v := req.Volume
	impatient, cancel := context.WithTimeout(ctx, statsPatience)
	defer cancel()
	unlock, err := n.lock(impatient, v.Handle)
	if err != nil {
		return nil, err
	}
	defer unlock()
	s, err := n.siteOf(v, req.Global.Path)
	if err != nil || s.Releasing || s.Published.Path == "" {
		return nil, err
	}
	c := call{method: "NodeGetVolumeStats", volume: v.Name, hidden: hiddenText(v.MountOptions), once: true}
	reply, err := invoke(ctx, n.link, c, func(ctx context.Context, driver *session) (*pb.NodeGetVolumeStatsResponse, error) {
		return driver.NodeGetVolumeStats(ctx, &pb.NodeGetVolumeStatsRequest{VolumeId: v.Handle, VolumePath: n.config.forDriver(s.Target), StagingTargetPath: n.config.stagingFor(driver.abilities, s)})
	})
	return reply.GetUsage(), err
}
