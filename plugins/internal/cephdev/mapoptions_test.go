package cephdev

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestMapOptions(t *testing.T) {
	for name, test := range map[string]struct {
		list, toOSDs, toMonitors, protocols string
		// want is the monitors' protocol, the ms_mode and the other options.
		want    string
		refusal error
	}{
		"Ceph's defaults":            {want: "v2 prefer-crc"},
		"only msgr1":                 {protocols: "v1", want: "v1 legacy"},
		"librados encrypts":          {toOSDs: "secure", want: "v2 secure"},
		"to the monitors":            {toMonitors: "secure", want: "v2 secure"},
		"librados would like to":     {toOSDs: "secure crc", want: "v2 prefer-secure"},
		"the map options come first": {list: "ms_mode=legacy", toOSDs: "secure crc", want: "v1 legacy"},
		"others are passed on":       {list: "rxbounce,crush_location=rack:a|row:b, ms_mode=crc", want: "v2 crc rxbounce crush_location=rack:a|row:b"},
		"the hold keeps its own":     {list: "share,exclusive,ro,noudev,name=admin", want: "v2 prefer-crc"},
		"encryption without msgr2":   {list: "ms_mode=secure", protocols: "v1", refusal: volume.ErrInvalid},
		"legacy without msgr1":       {list: "ms_mode=legacy", protocols: "v2", refusal: errKernelRefused},
		"a misspelled mode":          {list: "ms_mode=secrue", refusal: volume.ErrInvalid},
	} {
		values := map[string]string{
			"rbd_default_map_options": test.list,
			"ms_client_mode":          cmp.Or(test.toOSDs, "crc secure"),
			"ms_mon_client_mode":      cmp.Or(test.toMonitors, "secure crc"),
		}
		m, readErr := readMapOptions(func(name string) (string, error) { return values[name], nil })
		monitors, mode, err := m.route(func(protocol string) ([]string, error) {
			if test.protocols != "" && test.protocols != protocol {
				return nil, nil
			}
			return []string{protocol}, nil
		})
		got := strings.Join(append(append(monitors, mode), m.others...), " ")
		if err = cmp.Or(readErr, err); !errors.Is(err, test.refusal) || err == nil && got != test.want {
			t.Errorf("%s: got %q, %v; want %q, %v", name, got, err, test.want, test.refusal)
		}
		if forFUSE := m.forLibrados(); strings.HasSuffix(m.mode, "secure") != (len(forFUSE) > 0 && strings.HasPrefix(forFUSE[0].Value, "secure")) {
			t.Errorf("%s: with ms_mode %q, librados gets %v", name, m.mode, forFUSE)
		}
	}
}
