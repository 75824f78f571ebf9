package csi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// idOf returns the CSI id of a volume or a snapshot. Where each node has its own
// catalog, it is ID@NODE, so that another node does not take the thing for deleted.
func (d *driver) idOf(id string) string {
	if d.clustered() {
		return id
	}
	return id + "@" + d.home()
}

// home is as much of the node's name as fits in an id of 128 bytes.
func (d *driver) home() string { return fmt.Sprintf("%.90s", d.m.Node()) }

// bare returns the manager's id in a CSI id.
func bare(id string) string {
	id, _, _ = strings.Cut(id, "@")
	return id
}

// absent is the error for an id that this node's catalog lacks.
func (d *driver) absent(kind, id string) error {
	if _, node, named := strings.Cut(id, "@"); named && node != d.home() {
		return volume.Errorf(volume.ErrConflict, "%s %.128q is known only to node %.90s: ask the driver there", kind, id, node)
	}
	return volume.Errorf(volume.ErrNotFound, "no %s has the id %.128q", kind, id)
}

// find returns the volume with a CSI id.
func (d *driver) find(ctx context.Context, id string) (manager.Volume, error) {
	v, err := d.m.Get(ctx, manager.GetRequest{ID: bare(id)})
	if bare(id) != "" && !errors.Is(err, volume.ErrNotFound) && v.DeletedName == "" {
		return v, err
	}
	// A name is no id, as it may come to mean another volume.
	if named, err := d.m.Get(ctx, manager.GetRequest{Volume: id}); err == nil {
		return v, invalid("%s is a volume's name: give its id, %s", id, d.idOf(named.ID))
	}
	return v, cmp.Or(require("volume_id", id), d.absent("volume", id))
}

// nameOf returns Berth's name for an orchestrator's, which may be any text.
func nameOf(text string) string {
	if volume.CheckName("volume", text) == nil {
		return text
	}
	return markedName(text)
}

// markedName returns a name, made of any text, that no operator would choose.
func markedName(text string) string {
	allowed := strings.Map(func(c rune) rune {
		if volume.CheckName("volume", "a"+string(c)) != nil {
			return '-'
		}
		return c
	}, text)
	return fmt.Sprintf("%.100s.%s", cmp.Or(strings.Trim(allowed, "._-"), "csi"), digest(text))
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:12])
}
