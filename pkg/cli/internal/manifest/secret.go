package manifest

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"maps"
	"regexp"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
)

// secretKey is what Kubernetes allows as a Secret's key.
var secretKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-._a-zA-Z0-9]{1,253}$`) })

func (im *importer) importSecret(s secret) Item {
	item := Item{Kind: kindSecret, Name: s.Metadata.path()}
	switch s.Type {
	case "kubernetes.io/service-account-token", "kubernetes.io/dockercfg", "kubernetes.io/dockerconfigjson",
		"bootstrap.kubernetes.io/token", "helm.sh/release.v1":
		item.set(Ignored, "no volume uses a Secret of type %s", s.Type)
		return item
	}
	result, err := im.storeSecret(s)
	if item.Result = result; err != nil {
		im.refused[item.Name] = true
		item.fail(err)
	}
	return item
}

// storeSecret never replaces a secret, which mounted volumes may depend on.
func (im *importer) storeSecret(s secret) (Result, error) {
	if err := volume.CheckName("secret", s.Metadata.Name); err != nil {
		return Failed, err
	}
	entries, err := s.entries()
	if err != nil {
		return Failed, err
	}
	if len(entries) == 0 {
		return Ignored, nil
	}
	ref := s.Metadata.path()
	stored, found := im.unstored[ref]
	if !found {
		stored, err = im.Secrets.Get(ref)
		if found = err == nil; !found && !errors.Is(err, fs.ErrNotExist) {
			return Failed, err
		}
	}
	switch {
	case found && maps.Equal(stored, entries):
		return Unchanged, nil
	case found:
		return Failed, errors.New("the secret store has it with other contents: remove its folder there to replace it, or leave it out of the file")
	case im.DryRun:
		im.unstored[ref] = entries
		return WouldImport, nil
	}
	return Imported, im.Secrets.Put(ref, entries)
}

// entries merges data and stringData, of which the second wins. Its errors name
// no key: in a mistyped file, that may be the value.
func (s secret) entries() (volume.Secret, error) {
	entries := volume.Secret{}
	for key, encoded := range s.Data {
		value, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(encoded), ""))
		if err != nil {
			return nil, errors.New("a value under data is not base64: encode it, or move it to stringData")
		}
		entries[key] = string(value)
	}
	maps.Copy(entries, s.StringData)
	for key := range entries {
		if !secretKey().MatchString(key) || key == "." || strings.HasPrefix(key, "..") {
			return nil, errors.New("one of its keys is not allowed: use only letters, digits, '.', '_' and '-'")
		}
	}
	return entries, nil
}
