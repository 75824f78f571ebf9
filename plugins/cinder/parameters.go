package cinder

import (
	"context"
	"strings"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

// The parameters, named as in Kubernetes' storage classes for Cinder.
const (
	typeParameter     = "type"
	zoneParameter     = "availability"
	fsParameter       = "fsType"
	metadataParameter = "metadata"
)

const maxMetadataLength = 255

// Prepare implements [volume.Preparer].
func (p *Plugin) Prepare(ctx context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	if _, err := parseMetadata(req.Spec.Parameters[metadataParameter]); err != nil {
		return volume.Spec{}, err
	}
	if req.Spec.FS == "" && !req.Spec.Block {
		req.Spec.FS = req.Spec.Parameters[fsParameter]
	}
	if req.Size > 0 {
		req.Size = max(req.Size, gib) // no volume is too small for a filesystem
	}
	return p.Mounter.Prepare(ctx, req)
}

// parseMetadata reads KEY=VALUE,KEY=VALUE.
func parseMetadata(text string) (map[string]string, error) {
	metadata := map[string]string{}
	if strings.TrimSpace(text) == "" {
		return metadata, nil
	}
	for entry := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(entry, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		_, repeated := metadata[key]
		switch {
		case !ok || key == "":
			return nil, volume.Errorf(volume.ErrInvalid, "the parameter metadata has the entry %.40q: write KEY=VALUE,KEY=VALUE", entry)
		case repeated:
			return nil, volume.Errorf(volume.ErrInvalid, "the parameter metadata has the key %.40q twice", key)
		case strings.HasPrefix(strings.ToLower(key), keyPrefix) || key == backupKey || key == readOnlyKey:
			return nil, volume.Errorf(volume.ErrInvalid, "the metadata key %.40q is reserved: choose another", key)
		case max(utf8.RuneCountInString(key), utf8.RuneCountInString(value)) > maxMetadataLength:
			return nil, volume.Errorf(volume.ErrInvalid, "the metadata entry %.40q is too long: Cinder allows %d characters in a key or a value", key, maxMetadataLength)
		}
		metadata[key] = value
	}
	return metadata, nil
}
