package ceph

import (
	"encoding/base64"
	"encoding/binary"
	"log/slog"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Login is what it takes to reach a cluster.
type Login struct {
	// Monitors are HOST, HOST:PORT, or addresses as Ceph prints them.
	Monitors []string
	// User lacks the prefix "client.".
	User string
	// Key is empty for a cluster without authentication.
	Key Key
}

var userPattern = regexp.MustCompile(`^[\w.@+-]+$`)

// ParseUser reads a user's name, with or without the prefix "client.".
func ParseUser(name string) (string, error) {
	user := strings.TrimPrefix(name, "client.")
	if !userPattern.MatchString(user) {
		return "", volume.Errorf(volume.ErrInvalid, "%q is not a Ceph user name: use letters, digits and ._@+-", name)
	}
	return user, nil
}

var monitorPattern = regexp.MustCompile(`^(?:v[12]:)?([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d+))?(?:/0)?$`)

// ParseMonitors reads a comma-separated list of monitors. It splits a group
// such as [v2:HOST:3300,v1:HOST:6789] into its addresses.
func ParseMonitors(list string) ([]string, error) {
	var monitors []string
	for _, entry := range strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) }) {
		monitor := entry
		if strings.HasPrefix(monitor, "[v") {
			monitor = monitor[1:]
		}
		if strings.Count(monitor, "]") > strings.Count(monitor, "[") {
			monitor = strings.TrimSuffix(monitor, "]")
		}
		if endpoints(monitor) == nil {
			return nil, volume.Errorf(volume.ErrInvalid, "%q is not a monitor's address: use HOST or HOST:PORT, with an IPv6 address in brackets", entry)
		}
		monitors = append(monitors, monitor)
	}
	return monitors, nil
}

// endpoints returns the TCP addresses where a monitor may listen, or nil if it
// is malformed.
func endpoints(monitor string) []string {
	match := monitorPattern.FindStringSubmatch(monitor)
	if match == nil {
		return nil
	}
	host, port := strings.Trim(match[1], "[]"), match[2]
	if port == "" {
		return []string{net.JoinHostPort(host, "3300"), net.JoinHostPort(host, "6789")}
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return nil
	}
	return []string{net.JoinHostPort(host, port)}
}

// Key is a well-formed cephx key in base64. It prints and logs as a placeholder.
type Key string

func (Key) String() string { return "[redacted]" }

// GoString hides the key.
func (k Key) GoString() string { return k.String() }

// LogValue hides the key.
func (k Key) LogValue() slog.Value { return slog.StringValue(k.String()) }

// Bytes returns the key as the kernel takes it.
func (k Key) Bytes() []byte {
	raw, _ := base64.StdEncoding.DecodeString(string(k)) // ParseKey has checked it
	return raw
}

// ParseKey refuses a malformed key, which librados would print to standard error.
func ParseKey(text string) (Key, error) {
	// A key is a type (2 bytes), a time (8), a length (2) and the secret itself.
	const header, shortest, aes, aes256 = 12, 16, 1, 2
	raw, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err == nil && len(raw) >= header+shortest && int(binary.LittleEndian.Uint16(raw[10:])) == len(raw)-header {
		if kind := binary.LittleEndian.Uint16(raw); kind == aes || kind == aes256 {
			return Key(base64.StdEncoding.EncodeToString(raw)), nil
		}
	}
	return "", volume.Errorf(volume.ErrInvalid, "the key is malformed: store what 'ceph auth get-key' prints, and nothing else")
}

// KeyFromSecret returns the secret's entry "key", or its only entry.
func KeyFromSecret(secret volume.Secret) (Key, error) {
	names := slices.Sorted(maps.Keys(secret))
	switch {
	case slices.Contains(names, "key"):
		return ParseKey(secret["key"])
	case len(names) == 1:
		return ParseKey(secret[names[0]])
	}
	return "", volume.Errorf(volume.ErrInvalid, `the secret has the entries %q: name the one that holds the Ceph key "key", or give userID and userKey`, names)
}

// KeyFromKeyring returns a user's key from the text of a keyring file.
func KeyFromKeyring(keyring, user string) (Key, error) {
	var section string
	for line := range strings.Lines(strings.TrimPrefix(keyring, "\ufeff")) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			section = strings.Trim(line, "[] \t")
		} else if name, value, _ := strings.Cut(line, "="); section == "client."+user && strings.TrimSpace(name) == "key" {
			return ParseKey(strings.Trim(value, "\" \t"))
		}
	}
	return "", volume.Errorf(volume.ErrInvalid, "there is no key for client.%s: add one, or name another user", user)
}
