package csi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// reservedPrefix starts the parameters that are meant for the orchestrator.
	reservedPrefix = "csi.storage.k8s.io/"
	// maxMapSize is the specification's limit on a map, and on mount flags.
	maxMapSize = 4096
)

// diskFilesystems can be written from only one node at a time.
var diskFilesystems = []string{"ext2", "ext3", "ext4", "xfs", "btrfs"}

// Prepare implements [volume.Preparer]. It moves the csi.storage.k8s.io/*
// parameters into the spec's FS and Secrets, where those are empty, gives a new
// volume the default filesystem, and refuses what CSI cannot carry.
func (p *Plugin) Prepare(ctx context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	spec, imported := req.Spec, req.Size == 0
	params := splitParameters(spec.Parameters)
	spec.Parameters = params.driver
	spec.FS = params.fs(spec)
	if named := params.reserved["fstype"]; named != "" && named != spec.FS {
		volume.Warn(ctx, fmt.Sprintf("the parameter %sfstype is not used: it says %s, but the volume is %s", reservedPrefix, named, cmp.Or(spec.FS, "raw block")))
	}
	if imported && len(spec.Parameters) > 0 {
		volume.Warn(ctx, "a CSI driver takes parameters only when it makes a volume: to mount an imported one, it reads the volume's context")
	}
	var err error
	if spec.FS == "" && !spec.Block && req.Blank && !imported {
		if spec.FS, err = p.node.defaultFS(ctx); err != nil {
			return volume.Spec{}, err
		}
	}
	if spec.Secrets, err = params.secretRefs(ctx, spec.Secrets, req.Name); err != nil {
		return volume.Spec{}, err
	}
	if err := checkSpec(spec); err != nil {
		return volume.Spec{}, err
	}
	if !imported {
		if _, err := p.caller.secret(ctx, spec.Secrets.Provision); err != nil {
			return volume.Spec{}, volume.Errorf(volume.ErrInvalid, "%s", err.Error())
		}
	}
	return spec, nil
}

// defaultFS is empty for most drivers, as one that serves shares may refuse any type.
func (n nodeService) defaultFS(ctx context.Context) (string, error) {
	if n.config.FS != "" {
		return n.config.FS, nil
	}
	driver, err := n.describe(ctx)
	if err != nil {
		return "", err
	}
	// Left to itself it makes ext2. Rook puts a namespace before the name.
	if strings.HasSuffix(driver.name, "rbd.csi.ceph.com") {
		return "ext4", nil
	}
	return "", nil
}

func checkSpec(spec volume.Spec) error {
	var params string
	for key, value := range spec.Parameters {
		params += key + value
	}
	options := strings.Join(spec.MountOptions, "")
	switch {
	case len(spec.MkfsOptions) > 0:
		return volume.Errorf(volume.ErrInvalid, "a CSI driver formats its own volumes, so mkfs options cannot apply: use the parameters that the driver documents")
	case len(params) > maxMapSize || len(options) > maxMapSize:
		return volume.Errorf(volume.ErrInvalid, "CSI allows %d bytes of parameters and as many of mount options: give fewer", maxMapSize)
	case !utf8.ValidString(params + options + spec.FS):
		return volume.Errorf(volume.ErrInvalid, "CSI allows only UTF-8 text in parameters, mount options and the filesystem type")
	case !spec.Block && spec.Access.MultiNode() && !spec.Access.ReadOnly() && slices.Contains(diskFilesystems, strings.ToLower(spec.FS)):
		return volume.Errorf(volume.ErrInvalid, "a writable %s filesystem cannot be mounted on several nodes, as %s allows: use a single-node mode, raw block, or a shared filesystem", spec.FS, spec.Access)
	}
	return nil
}

// parameters holds the driver's own parameters, and the reserved ones by their
// lower-case name without the prefix.
type parameters struct{ driver, reserved map[string]string }

func splitParameters(all map[string]string) parameters {
	p := parameters{driver: maps.Clone(all), reserved: map[string]string{}}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if name, ok := strings.CutPrefix(strings.ToLower(key), reservedPrefix); ok {
			p.reserved[name] = all[key]
			delete(p.driver, key)
		}
	}
	return p
}

func (p parameters) fs(spec volume.Spec) string {
	if spec.Block {
		return spec.FS
	}
	return cmp.Or(spec.FS, p.reserved["fstype"])
}

// secretRefs fills the empty references of refs, for the volume of that name.
func (p parameters) secretRefs(ctx context.Context, refs volume.SecretRefs, name string) (volume.SecretRefs, error) {
	unread := maps.Clone(p.reserved)
	// These serve nothing that is called.
	for _, key := range []string{"fstype", "controller-modify-secret-name", "controller-modify-secret-namespace", "snapshotter-list-secret-name", "snapshotter-list-secret-namespace"} {
		delete(unread, key)
	}
	var general string
	for _, purpose := range []struct {
		prefix        string
		ref, fallback *string
	}{
		{"secret", &general, nil},
		{"provisioner-secret", &refs.Provision, &general},
		{"controller-publish-secret", &refs.Attach, &general},
		{"node-stage-secret", &refs.Stage, &general},
		{"node-publish-secret", &refs.Publish, &general},
		{"controller-expand-secret", &refs.Expand, &general},
		// These two fall back at each call, on Provision and on Expand.
		{"snapshotter-secret", &refs.Snapshot, nil},
		{"node-expand-secret", &refs.ExpandNode, nil},
	} {
		delete(unread, purpose.prefix+"-name")
		delete(unread, purpose.prefix+"-namespace")
		named, err := p.secretRef(purpose.prefix, name)
		switch {
		case *purpose.ref == "" && err != nil:
			return refs, err
		case *purpose.ref == "":
			*purpose.ref = named
		case err != nil || named != "" && named != *purpose.ref:
			volume.Warn(ctx, fmt.Sprintf("the parameter %s%s-name is not used: the volume names the secret %s", reservedPrefix, purpose.prefix, *purpose.ref))
		}
		if *purpose.ref == "" && purpose.fallback != nil {
			*purpose.ref = *purpose.fallback
		}
	}
	if len(unread) > 0 {
		return refs, volume.Errorf(volume.ErrInvalid, "unknown parameter %q: the reserved ones are fstype, PURPOSE-secret-name and PURPOSE-secret-namespace", reservedPrefix+slices.Sorted(maps.Keys(unread))[0])
	}
	return refs, nil
}

// secretRef returns NAME or NAMESPACE/NAME from the two parameters with the prefix.
func (p parameters) secretRef(prefix, volumeName string) (string, error) {
	fill := strings.NewReplacer("${pv.name}", volumeName, "${pvc.name}", volumeName)
	name, namespace := fill.Replace(p.reserved[prefix+"-name"]), fill.Replace(p.reserved[prefix+"-namespace"])
	parts := []string{namespace, name}
	switch {
	case name == "" && namespace == "":
		return "", nil
	case name == "":
		return "", volume.Errorf(volume.ErrInvalid, "%s%s-namespace needs %s-name too", reservedPrefix, prefix, prefix)
	case strings.Contains(namespace+name, "${"):
		return "", volume.Errorf(volume.ErrInvalid, "%s%s uses a template that needs Kubernetes: write the name out, or use ${pv.name} or ${pvc.name} for the volume's", reservedPrefix, prefix)
	case namespace == "":
		parts = strings.SplitN(name, "/", 2)
	}
	for _, part := range parts {
		if err := volume.CheckName("secret", part); err != nil {
			return "", volume.Errorf(volume.ErrInvalid, "%s%s: %w", reservedPrefix, prefix, err)
		}
	}
	return strings.Join(parts, "/"), nil
}
