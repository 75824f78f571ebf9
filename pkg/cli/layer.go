package cli

import (
	"reflect"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Layer gives the program a layer, as an argument of [Main] after the first. The
// name is the layer's own. C is a struct, whose yaml tags are the keys under
// layers.NAME in the configuration file, which need not mention the layer.
func Layer[C any, L volume.Layer](name string, newLayer func(C) L) PluginType {
	return PluginType{
		config: config.Type{Name: name, Settings: reflect.TypeFor[C]()},
		layer:  func(file *config.File) volume.Layer { return newLayer(file.Layers[name].(C)) },
	}
}
