package cephdev

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// mapOptions are what Ceph's configuration asks of the kernel's client.
type mapOptions struct {
	// mode is the kernel's ms_mode. It is empty if any will do.
	mode   string
	others []string
}

// ownOptions are for the rbd program, or say who maps an image and who may write
// to it. The hold and the claim decide those.
var ownOptions = []string{
	"udev", "noudev", "name", "key", "secret", "_pool_ns", "mount_timeout",
	"share", "noshare", "exclusive", "ro", "rw", "read_only", "read_write",
}

// readMapOptions takes rbd_default_map_options, as 'rbd map' does. Without an
// ms_mode there, the kernel encrypts if librados is told to.
func readMapOptions(option func(name string) (string, error)) (m mapOptions, _ error) {
	list, listErr := option("rbd_default_map_options")
	toOSDs, osdErr := option("ms_client_mode")
	toMonitors, monitorErr := option("ms_mon_client_mode")
	switch osdModes := ceph.SplitList(toOSDs); {
	case strings.TrimSpace(toOSDs) == "secure", strings.TrimSpace(toMonitors) == "secure":
		m.mode = "secure"
	case slices.Index(osdModes, "secure") == 0:
		m.mode = "prefer-secure"
	}
	for _, entry := range ceph.SplitList(list) {
		if name, value, _ := strings.Cut(entry, "="); name == "ms_mode" {
			m.mode = value
		} else if !slices.Contains(ownOptions, name) {
			m.others = append(m.others, entry)
		}
	}
	if !slices.Contains([]string{"", "legacy", "crc", "secure", "prefer-crc", "prefer-secure"}, m.mode) {
		return m, volume.Errorf(volume.ErrInvalid, "rbd_default_map_options has the unknown ms_mode %q: use legacy, crc, secure, prefer-crc or prefer-secure", m.mode)
	}
	return m, errors.Join(listErr, osdErr, monitorErr)
}

// route returns the monitors' addresses and the ms_mode that goes with them. The
// kernel speaks one protocol, and refuses a cluster in which a monitor lacks it.
func (m mapOptions) route(addresses func(protocol string) ([]string, error)) (monitors []string, mode string, err error) {
	if m.mode != "legacy" {
		if monitors, err = addresses("v2"); err != nil || len(monitors) > 0 {
			return monitors, cmp.Or(m.mode, "prefer-crc"), err
		}
	}
	if m.mode == "secure" {
		return nil, "", volume.Errorf(volume.ErrInvalid, "Ceph's configuration asks for encryption, but not every monitor speaks msgr2: see 'ceph mon enable-msgr2'")
	}
	if monitors, err = addresses("v1"); err == nil && len(monitors) == 0 {
		err = volume.Errorf(errKernelRefused, "not every monitor speaks the protocol of the kernel's ms_mode=%s: see 'ceph mon dump'", cmp.Or(m.mode, "prefer-crc"))
	}
	return monitors, "legacy", err
}

// forLibrados keeps an image that is served through FUSE as private as the
// kernel would have kept it.
func (m mapOptions) forLibrados() []ceph.Option {
	switch m.mode {
	case "secure":
		return []ceph.Option{{Name: "ms_client_mode", Value: "secure"}, {Name: "ms_mon_client_mode", Value: "secure"}}
	case "prefer-secure":
		return []ceph.Option{{Name: "ms_client_mode", Value: "secure crc"}}
	}
	return nil
}
