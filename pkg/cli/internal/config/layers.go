package config

import "reflect"

// readLayers gives every layer of the program its settings, which are zero unless the file has some.
func (f *File) readLayers(layers section, types []Type) error {
	settings := map[string]reflect.Value{}
	for _, known := range types {
		settings[known.Name] = reflect.New(known.Settings).Elem()
	}
	err := layers.decodeFields(settings)
	for name, value := range settings {
		if f.Layers == nil {
			f.Layers = map[string]any{}
		}
		f.Layers[name] = value.Interface()
	}
	return err
}
