package backend

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Layer is to a [volume.Layer] what [Plugin] is to a plugin.
type Layer struct {
	volume.LayerInfo
	CheckSecret, Format, Close action[volume.LayerRequest]
	Probe                      query[volume.LayerRequest, volume.HeaderState]
	Open                       query[volume.LayerRequest, volume.Device]
	Grow                       query[volume.LayerRequest, int64]
	// These are nil if the layer lacks them.
	AddKey, RemoveKey action[volume.RekeyRequest]
	CheckNode         query[volume.CheckNodeRequest, volume.CheckNodeResult]
}

// Layers has the configured layers by name.
type Layers map[string]*Layer

// NewLayers checks the layers' names, and finds their abilities.
func NewLayers(impls []volume.Layer, log *slog.Logger, observe store.Observer) (Layers, error) {
	const longestName = 32 // it has to fit in a tag
	layers := Layers{}
	for _, impl := range impls {
		info := impl.Info()
		if err := volume.CheckName("layer", info.Name); err != nil {
			return nil, err
		} else if layers[info.Name] != nil || len(info.Name) > longestName {
			return nil, volume.Errorf(volume.ErrInvalid, "layer %s needs a name of its own, of at most %d characters", info.Name, longestName)
		}
		p := &Plugin{Name: info.Name, log: log, observe: observe}
		l := &Layer{
			LayerInfo: info, CheckSecret: observeAction(p, "CheckSecret", impl.CheckSecret), Probe: observeQuery(p, "ProbeLayer", impl.Probe),
			Format: observeAction(p, "FormatLayer", impl.Format), Open: observeQuery(p, "OpenLayer", impl.Open),
			Grow: observeQuery(p, "GrowLayer", impl.Grow), Close: observeAction(p, "CloseLayer", impl.Close),
		}
		if rekeyer, ok := impl.(volume.Rekeyer); ok {
			l.AddKey, l.RemoveKey = observeAction(p, "AddKey", rekeyer.AddKey), observeAction(p, "RemoveKey", rekeyer.RemoveKey)
		}
		if checker, ok := impl.(volume.NodeChecker); ok {
			l.CheckNode = observeQuery(p, "CheckNode", checker.CheckNode)
		}
		layers[info.Name] = l
	}
	return layers, nil
}

// Get returns the named layer.
func (l Layers) Get(name string) (*Layer, error) {
	if layer := l[name]; layer != nil {
		return layer, nil
	}
	return nil, volume.Errorf(ErrNotConfigured, "it needs the layer %.40q, which this program lacks: there is %s", name, errs.List(slices.Sorted(maps.Keys(l))))
}

// checkLayer refuses options whose layer cannot stand on the plugin.
func (d Described) checkLayer(o Options) error {
	switch {
	case o.Layer == volume.LayerSpec{}:
		return nil
	case d.Connect == nil || d.Probe == nil:
		return volume.Errorf(volume.ErrUnsupported, "plugin %s gives Berth no device to put the layer %s on: use another plugin, or the backend's own encryption", d.Name, o.Layer.Name)
	case o.Access.MultiNode() && !o.Access.ReadOnly():
		return volume.Errorf(volume.ErrUnsupported, "only one node at a time may write under the layer %s: use another access mode than %s", o.Layer.Name, o.Access)
	}
	return nil
}
