package ceph

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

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

// The types of key that Ceph has. Its newer releases make the second.
const (
	aesKey     = 1
	aes256kKey = 2
)

// AES256K reports whether the key has the type that older kernels and older
// releases of librados lack.
func (k Key) AES256K() bool { return k != "" && binary.LittleEndian.Uint16(k.Bytes()) == aes256kKey }

// ParseKey refuses a malformed key, which librados would print to standard error.
func ParseKey(text string) (Key, error) {
	// A key is a type (2 bytes), a time (8), a length (2) and the secret itself.
	const header, shortest = 12, 16
	raw, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(raw) < header+shortest || int(binary.LittleEndian.Uint16(raw[10:])) != len(raw)-header {
		return "", volume.Errorf(volume.ErrInvalid, "the key is malformed: store what 'ceph auth get-key' prints, and nothing else")
	}
	if kind := binary.LittleEndian.Uint16(raw); kind != aesKey && kind != aes256kKey {
		return "", volume.Errorf(volume.ErrUnsupported, "the key has the unknown type %d: give the user one of type aes or aes256k", kind)
	}
	return Key(base64.StdEncoding.EncodeToString(raw)), nil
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
	settings, err := parseINI(keyring)
	if err != nil {
		return "", err
	}
	for _, s := range slices.Backward(settings) {
		if s.section == "client."+user && s.Name == "key" {
			return ParseKey(s.Value)
		}
	}
	return "", volume.Errorf(volume.ErrInvalid, "there is no key for client.%s: add one, or name another user", user)
}

// ReadKeyring is [KeyFromKeyring] for the file at path.
func ReadKeyring(path, user string) (Key, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("the keyring of client.%s: %w", user, err)
	}
	key, err := KeyFromKeyring(text, user)
	if err != nil {
		err = fmt.Errorf("keyring %s: %w", path, err)
	}
	return key, err
}

func readKeyFile(path string) (Key, error) {
	text, err := readText(path)
	if err != nil {
		return "", err
	}
	key, err := ParseKey(text)
	if err != nil {
		err = fmt.Errorf("keyfile %s: %w", path, err)
	}
	return key, err
}
