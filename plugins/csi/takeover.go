package csi

import (
	"context"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

const checkOthers = "make sure that no other node still uses the volume"

// takeOver unpublishes v from every node but this one. It does not wait for the
// driver to refuse a second node, as many never do.
func (ctl controllerService) takeOver(ctx context.Context, a *abilities, v volume.Volume, own string, isHere func(volume.Volume) bool) error {
	others, complete, err := ctl.otherNodes(ctx, a, v, own)
	if err != nil {
		return volume.NoEffect(err)
	}
	if len(others) == 0 && !complete {
		return ctl.unpublishFromAll(ctx, v, isHere(v))
	}
	for _, node := range others {
		if err := ctl.unpublishFrom(ctx, v, node, fenceReason); err != nil {
			return afterEffects(err)
		}
	}
	if len(others) == 0 || !complete {
		return nil
	}
	if others, _, err = ctl.otherNodes(ctx, a, v, own); err == nil && len(others) > 0 {
		err = volume.Errorf(volume.ErrUnavailable, "the CSI driver still has it published to %s: try again, or see the driver's log", nodesNamed(others))
	}
	return afterEffects(err)
}

// unpublishFromAll serves a driver that does not say which nodes have v.
func (ctl controllerService) unpublishFromAll(ctx context.Context, v volume.Volume, isHere bool) error {
	if isHere {
		volume.Warn(ctx, "no node was fenced, as the CSI driver would take the volume from this node too")
		return nil
	}
	err := ctl.unpublishFrom(ctx, v, "", pb.ControllerUnpublishVolumeRequest_UNKNOWN) // no node id means all of them
	if codeOf(err) == codes.InvalidArgument {
		volume.Warn(ctx, "no node was fenced, as the CSI driver must be told which ("+err.Error()+"): "+checkOthers)
		return nil
	}
	return err
}

// otherNodes returns the nodes, less own, to which the driver says that v is
// published. Complete says that the driver has promised to name them all.
func (ctl controllerService) otherNodes(ctx context.Context, a *abilities, v volume.Volume, own string) (others []string, complete bool, err error) {
	found, err := ctl.lookUp(ctx, a, v)
	others = slices.DeleteFunc(found.nodes, func(node string) bool { return node == own || node == "" })
	return others, a.has(canListNodes) && found.Handle != "", err
}

// nameHolder makes a conflict of a publish that failed for no stated reason, if
// the driver says that another node has the volume.
func (ctl controllerService) nameHolder(ctx context.Context, a *abilities, v volume.Volume, own string, refusal error) error {
	if !isVague(refusal) || !a.has(canListNodes) {
		return refusal
	}
	others, _, _ := ctl.otherNodes(ctx, a, v, own) // the refusal says more than this call's error
	if len(others) == 0 {
		return refusal
	}
	return volume.Errorf(volume.ErrConflict, "it is published to %s (%s): release it there, or %v",
		nodesNamed(others), refusal.Error(), volume.DoTakeOver.Here())
}

func nodesNamed(ids []string) string { return "CSI node " + strings.Join(ids, " and ") }
