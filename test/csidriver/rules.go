package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

// The indexes of [csistate.Use.Rungs].
const (
	attachRung = iota
	stageRung
	publishRung
)

var rungNames = [...]string{"ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"}

// step is a call's move of one rung. The zero step moves nothing.
type step struct {
	volume string
	nodes  []string
	rung   int
	up     bool
	before csistate.Rung
}

func (d *driver) violate(method, format string, args ...any) {
	d.Violations = append(d.Violations, method+": "+fmt.Sprintf(format, args...))
}

// begin checks a call against what its caller has been told so far, and notes
// that its outcome is unknown.
func (d *driver) begin(method string, request proto.Message) step {
	id := volumeOf(request)
	d.checkPaths(method, request)
	if r, ok := request.(*pb.CreateVolumeRequest); ok && r.GetAccessibilityRequirements() != nil && d.Options.Zone == "" {
		d.violate(method, "the driver has no topology")
	}
	v := d.Volumes[id]
	if v == nil {
		return step{}
	}
	d.checkContexts(method, id, request)
	switch r := request.(type) {
	case *pb.ControllerPublishVolumeRequest:
		if r.GetReadonly() && !d.has("PUBLISH_READONLY") {
			d.violate(method, "readonly needs PUBLISH_READONLY")
		}
		return d.climb(method, id, r.GetNodeId(), attachRung, request)
	case *pb.NodeStageVolumeRequest:
		return d.climb(method, id, d.node, stageRung, request)
	case *pb.NodePublishVolumeRequest:
		d.Published = r.GetVolumeContext()
		return d.climb(method, id, d.node, publishRung, request)
	case *pb.NodeUnpublishVolumeRequest:
		return d.descend(method, id, publishRung, true, d.node)
	case *pb.NodeUnstageVolumeRequest:
		return d.descend(method, id, stageRung, true, d.node)
	case *pb.ControllerUnpublishVolumeRequest:
		if r.GetNodeId() == "" && r.GetReason() != pb.ControllerUnpublishVolumeRequest_UNKNOWN {
			d.violate(method, "a reason needs a node id")
		}
		return d.descend(method, id, attachRung, !forced(r), d.nodesOf(v, r)...)
	case *pb.NodeExpandVolumeRequest:
		if rungs := use(v, d.node).Rungs; rungs[stageRung].Phase != csistate.Up && rungs[publishRung].Phase != csistate.Up {
			d.violate(method, "the volume is neither staged nor published")
		}
	case *pb.ControllerExpandVolumeRequest:
		if d.Options.OfflineExpansion {
			d.checkReleased(method, v)
		}
	case *pb.DeleteVolumeRequest:
		d.checkReleased(method, v)
	}
	return step{}
}

func (d *driver) climb(method, id, node string, rung int, request proto.Message) step {
	u := use(d.Volumes[id], node)
	offered := [...]bool{d.offers("ControllerPublishVolume"), d.stages(), true}
	for i, other := range u.Rungs {
		switch {
		case u.Fenced: // the node cannot know, and the fence was another's call
		case other.Phase == csistate.Falling:
			d.violate(method, "the undo of %s has not succeeded", rungNames[i])
		case i < rung && offered[i] && other.Phase != csistate.Up:
			d.violate(method, "%s has not succeeded", rungNames[i])
		}
	}
	s := step{volume: id, nodes: []string{node}, rung: rung, up: true, before: u.Rungs[rung]}
	u.Rungs[rung] = csistate.Rung{Phase: csistate.Rising, Request: digest(request)}
	if s.before.Phase != csistate.Down && !u.Fenced && s.before.Request != u.Rungs[rung].Request {
		d.violate(method, "it was repeated with other fields")
	}
	return s
}

func (d *driver) descend(method, id string, rung int, inOrder bool, nodes ...string) step {
	for _, node := range nodes {
		u := use(d.Volumes[id], node)
		for i := rung + 1; i < len(u.Rungs) && inOrder; i++ {
			if u.Rungs[i].Phase != csistate.Down {
				d.violate(method, "%s has not been undone", rungNames[i])
			}
		}
		if inOrder {
			u.Rungs[rung].Phase = csistate.Falling
		}
	}
	return step{volume: id, nodes: nodes, rung: rung}
}

// finish notes that the caller gets the handler's own answer.
func (d *driver) finish(s step, failed error) {
	v := d.Volumes[s.volume]
	if v == nil {
		return
	}
	if d.Options.FailsIdleUnpublish && !s.up && s.rung == publishRung && use(v, d.node).Target == "" {
		failed = nil // it will never say so, and the caller can see that nothing is there
	}
	for _, node := range s.nodes {
		switch rung := &use(v, node).Rungs[s.rung]; {
		case s.up && failed == nil:
			rung.Phase = csistate.Up
		case s.up:
			*rung = s.before
		case failed == nil:
			*rung = csistate.Rung{}
		}
	}
}

func (d *driver) checkReleased(method string, v *csistate.Volume) {
	for node, u := range v.Uses {
		for i, rung := range u.Rungs {
			if rung.Phase != csistate.Down && !u.Fenced {
				d.violate(method, "%s on node %s has not been undone", rungNames[i], node)
			}
		}
	}
}

func (d *driver) checkContexts(method, id string, request proto.Message) {
	if r, ok := request.(interface{ GetVolumeContext() map[string]string }); ok && !d.Options.AnyContext && !d.Options.MountsFromContext && !maps.Equal(r.GetVolumeContext(), volumeContext(id)) {
		d.violate(method, "volume_context is %v", r.GetVolumeContext())
	}
	if r, ok := request.(interface{ GetPublishContext() map[string]string }); ok {
		var want map[string]string
		if d.offers("ControllerPublishVolume") {
			want = publishContext(id, d.node)
		}
		if !maps.Equal(r.GetPublishContext(), want) {
			d.violate(method, "publish_context is %v", r.GetPublishContext())
		}
	}
}

func (d *driver) checkPaths(method string, request proto.Message) {
	var staging, target string
	if r, ok := request.(interface{ GetStagingTargetPath() string }); ok {
		staging = r.GetStagingTargetPath()
	}
	switch r := request.(type) {
	case interface{ GetTargetPath() string }:
		target = r.GetTargetPath()
	case interface{ GetVolumePath() string }:
		target = r.GetVolumePath()
	}
	for _, path := range []string{staging, target} {
		if path != "" && !strings.HasPrefix(path, d.Options.PathRoot+"/") {
			d.violate(method, "the driver cannot see %s", path)
		}
	}
	publishing := method == "NodePublishVolume"
	switch {
	case !d.stages() && staging != "":
		d.violate(method, "staging_target_path is set, but the driver does not stage")
	case d.stages() && (publishing || method == "NodeStageVolume") && !isDir(staging):
		d.violate(method, "the staging path %q is not a directory", staging)
	case publishing && !isDir(filepath.Dir(target)):
		d.violate(method, "the target's parent is missing")
	}
}

// noteDoubles records it if two nodes have a volume that allows one.
func (d *driver) noteDoubles(id string) {
	v := d.Volumes[id]
	if v == nil {
		return
	}
	var nodes []string
	var exclusive bool
	for _, node := range slices.Sorted(maps.Keys(v.Uses)) {
		if u := v.Uses[node]; u.Active() {
			nodes, exclusive = append(nodes, node), exclusive || u.Exclusive
		}
	}
	if note := fmt.Sprintf("%s on %v", id, nodes); exclusive && len(nodes) > 1 && !slices.Contains(d.PublishedTwice, note) {
		d.PublishedTwice = append(d.PublishedTwice, note)
	}
}

// digest identifies a request by all its fields but the secrets.
func digest(request proto.Message) string {
	message := proto.Clone(request).ProtoReflect()
	message.Clear(message.Descriptor().Fields().ByName("secrets"))
	wire, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message.Interface())
	return fmt.Sprintf("%.8x", sha256.Sum256(wire))
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
