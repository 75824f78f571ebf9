package ceph

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Option is one of Ceph's options. Its name has underscores.
type Option struct{ Name, Value string }

// Conf is what a ceph.conf says to one user.
type Conf struct {
	path, user string
	values     map[string]string
	// sectionMonitors are from the sections [mon.ID], the old way to list them.
	sectionMonitors []string
}

// ReadConf reads a ceph.conf for a user. As in Ceph, [client.USER] overrides
// [client], which overrides [global].
func ReadConf(path, user string) (Conf, error) {
	text, err := readText(path)
	if err != nil {
		return Conf{}, fmt.Errorf("reading Ceph's configuration: %w", err)
	}
	settings, err := parseINI(text)
	if err != nil {
		return Conf{}, fmt.Errorf("%s: %w", path, err)
	}
	c := Conf{path: path, user: user, values: map[string]string{}}
	for _, section := range []string{"global", "client", "client." + user} {
		for _, s := range settings {
			if s.section == section {
				c.values[s.Name] = s.Value
			}
		}
	}
	for _, s := range settings {
		if strings.HasPrefix(s.section, "mon.") && s.Name == "mon_addr" {
			c.sectionMonitors = append(c.sectionMonitors, s.Value)
		}
	}
	return c, nil
}

// Monitors returns the monitors that the file lists, and fails if there is none.
func (c Conf) Monitors() ([]string, error) {
	entries := SplitList(cmp.Or(c.values["mon_host_override"], c.values["mon_host"], strings.Join(c.sectionMonitors, ",")))
	for i, entry := range entries {
		// Ceph takes a bare IPv6 address for one that has no port.
		if address, err := netip.ParseAddr(entry); err == nil && address.Is6() {
			entries[i] = "[" + entry + "]"
		}
	}
	monitors, err := ParseMonitors(strings.Join(entries, ","))
	if err == nil && len(monitors) == 0 {
		err = volume.Errorf(volume.ErrInvalid, "no monitor is listed, and none is looked for in DNS: set mon_host in [global]")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.path, err)
	}
	return monitors, nil
}

const defaultKeyrings = "/etc/ceph/$cluster.$name.keyring,/etc/ceph/$cluster.keyring,/etc/ceph/keyring,/etc/ceph/keyring.bin"

// Key returns the user's key from where Ceph would take it: the option key, the
// file keyfile, or the first keyring that exists. It is empty if the file turns
// authentication off, or names no keyring while none is in Ceph's usual places.
func (c Conf) Key() (key Key, err error) {
	switch {
	case cmp.Or(c.values["auth_supported"], c.values["auth_client_required"]) == "none":
	case c.values["key"] != "":
		key, err = ParseKey(c.values["key"])
	case c.values["keyfile"] != "":
		key, err = readKeyFile(c.expand(c.values["keyfile"]))
	default:
		key, err = c.keyFromKeyrings()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", c.path, err)
	}
	return key, nil
}

func (c Conf) keyFromKeyrings() (Key, error) {
	paths := SplitList(c.expand(cmp.Or(c.values["keyring"], defaultKeyrings)))
	for _, path := range paths {
		if _, err := os.Stat(path); !os.IsNotExist(err) {
			return ReadKeyring(path, c.user)
		}
	}
	if c.values["keyring"] == "" {
		return "", nil
	}
	return "", volume.Errorf(volume.ErrInvalid, "there is no keyring at %s: put that of client.%s there, or name a secret", strings.Join(paths, " or "), c.user)
}

// expand fills in Ceph's variables, and the file's own options. The cluster is
// named for the file.
func (c Conf) expand(path string) string {
	cluster, named := strings.CutSuffix(filepath.Base(c.path), ".conf")
	if !named {
		cluster = "ceph"
	}
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	variables := map[string]string{
		"cluster": cluster, "type": "client", "id": c.user, "num": c.user, "name": "client." + c.user, "host": host, "home": os.Getenv("HOME"),
	}
	return os.Expand(path, func(name string) string { return cmp.Or(variables[name], c.values[name], "$"+name) })
}

// loginOptions say which cluster to reach and with what key, which a [Login]
// says by itself.
var loginOptions = []string{"fsid", "mon_host", "mon_host_override", "monmap", "key", "keyfile", "keyring"}

// daemonOption matches the options of Ceph's daemons, whose values an older
// librados may not know.
var daemonOption = regexp.MustCompile(`^(?:osd|mds|mgr|rgw|bluestore|bluefs)_`)

// Options returns the rest of what the file says to a client, for [Login.Options].
func (c Conf) Options() []Option {
	var options []Option
	for _, name := range slices.Sorted(maps.Keys(c.values)) {
		if !slices.Contains(loginOptions, name) && !daemonOption.MatchString(name) {
			options = append(options, Option{name, c.values[name]})
		}
	}
	return options
}
