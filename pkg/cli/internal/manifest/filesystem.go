package manifest

import (
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
)

// filesystem is what a volume or a class says of its filesystem, as written.
type filesystem struct {
	fsType, mkfsOptions string
	mountOptions        []string
}

// read puts the filesystem's options into to, through the table that flags and
// classes use. It takes out "ro", which is part of the access mode here.
func (f filesystem) read(to *manager.Options) (readOnly bool, err error) {
	r := manager.ProvisionRequest{Options: *to}
	for name, texts := range map[string][]string{"fs": {f.fsType}, "mkfs-option": {f.mkfsOptions}, "mount-option": f.mountOptions} {
		for _, text := range texts {
			if err := options.Named(name).SetWhole(&r, text); err != nil {
				return false, err
			}
		}
	}
	for i, option := range r.MountOptions {
		r.MountOptions[i] = strings.TrimSpace(option)
	}
	readOnly = slices.Contains(r.MountOptions, "ro")
	r.MountOptions = slices.DeleteFunc(r.MountOptions, func(option string) bool { return option == "ro" || option == "rw" || option == "" })
	*to = r.Options
	return readOnly, nil
}
