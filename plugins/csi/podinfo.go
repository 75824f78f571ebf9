package csi

import (
	"context"
	"maps"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
)

// A volume is published once on a node, and a driver that takes pod information
// may decide by it who gets what. So such a volume serves one workload at a time.

// publishContext returns the volume context for NodePublishVolume. With PodInfo it
// has the keys that a kubelet adds, and the claim's other labels.
func (n nodeService) publishContext(req volume.MountDeviceRequest) map[string]string {
	if !n.config.PodInfo || req.Workload == "" {
		return req.Volume.Context
	}
	pod := map[string]string{
		"pod.name": req.Workload, "pod.namespace": "default", "serviceAccount.name": "default",
		"pod.uid": uuid.NewSHA1(uuid.Nil, []byte(n.host.Node+"/"+req.Workload)).String(),
	}
	for key, value := range req.Labels {
		if key != "pod.namespace" && key != "pod.uid" && key != "serviceAccount.name" {
			key = "pod.labels." + key
		}
		pod[key] = value
	}
	all := map[string]string{}
	maps.Copy(all, req.Volume.Context)
	for key, value := range pod {
		all[reservedPrefix+key] = value
	}
	all[reservedPrefix+"ephemeral"] = "false"
	return all
}

// isForAnother reports whether the site must be published again for a workload.
func (c Config) isForAnother(s *site, workload string) bool {
	return c.PodInfo && workload != "" && s.noted && s.Workload != workload
}

func errForAnother(class error, s *site) error {
	if s.Workload == "" {
		return volume.NoEffect(volume.Errorf(class, "the CSI driver published it without pod information: release its claims first"))
	}
	return volume.NoEffect(volume.Errorf(class, "the CSI driver published it for workload %s, and with podInfo it serves one workload at a time: release it there first", s.Workload))
}

// checkWorkload refuses a claim of a volume that was published for another workload.
func (p *Plugin) checkWorkload(ctx context.Context, req volume.SetUpRequest) error {
	if !p.caller.config.PodInfo {
		return nil
	}
	s, err := p.node.siteOf(req.Volume, req.Global.Path)
	// A claim from before PodInfo was set keeps its mount.
	if err != nil || !p.caller.config.isForAnother(s, req.Workload) || isMounted(req.Path) {
		return err
	}
	found, err := p.Holders(ctx, volume.HoldersRequest{Volume: req.Volume, Global: req.Global})
	if err != nil {
		return err
	} else if len(found.Holders) > 0 {
		return errForAnother(volume.ErrConflict, s)
	}
	return errForAnother(volume.ErrNotFound, s) // the manager then calls MountDevice
}
