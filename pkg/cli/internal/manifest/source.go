package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	driverRBD    = "rbd"
	driverCinder = "cinder"
	// defaultFS is Kubernetes' for rbd and cinder. A CSI driver has its own.
	defaultFS = "ext4"
)

type source struct {
	driver   string
	readOnly bool
}

// translateSource fills in what p's request takes from the volume's source.
func (im *importer) translateSource(p *plan, spec volumeSpec) (source, error) {
	var found []func() (source, error)
	if spec.RBD != nil {
		found = append(found, func() (source, error) { return p.fromRBD(spec.RBD) })
	}
	if spec.Cinder != nil {
		found = append(found, func() (source, error) { return p.fromCinder(spec.Cinder) })
	}
	if spec.CSI != nil {
		found = append(found, func() (source, error) { return im.fromCSI(p, spec.CSI) })
	}
	if len(found) > 1 {
		return source{}, errors.New("it has more than one source: keep one of rbd, cinder and csi")
	}
	if len(found) == 1 {
		if err := checkFields("spec", spec.Unknown); err != nil {
			return source{}, err
		}
		return found[0]()
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Unknown)) {
		if spec.Unknown[name].Kind == yaml.MappingNode {
			return source{}, unsupported("its source is %s: only rbd, cinder and csi can be imported", name)
		}
	}
	return source{}, errors.New("it has no source: give it one of rbd, cinder and csi")
}

func (p *plan) fromRBD(rbd *rbdSource) (source, error) {
	if rbd.Image == "" {
		return source{}, errors.New("its rbd source has no image")
	}
	parameters := map[string]string{"userId": cmp.Or(rbd.User, "admin")}
	if len(rbd.Monitors) > 0 {
		parameters["monitors"] = strings.Join(rbd.Monitors, ",")
	}
	if p.use(rbd.SecretRef) != "" {
		parameters["userSecretName"], parameters["userSecretNamespace"] = rbd.SecretRef.Name, p.locate(rbd.SecretRef).namespace()
	} else {
		parameters["keyring"] = cmp.Or(rbd.Keyring, "/etc/ceph/keyring")
	}
	p.request.Handle = cmp.Or(rbd.Pool, "rbd") + "/" + rbd.Image
	p.filesystem.fsType, p.request.Parameters = cmp.Or(rbd.FSType, defaultFS), parameters
	return source{driverRBD, rbd.ReadOnly}, checkFields("spec.rbd", rbd.Unknown)
}

func (p *plan) fromCinder(cinder *cinderSource) (source, error) {
	if cinder.VolumeID == "" {
		return source{}, errors.New("its cinder source has no volumeID")
	}
	if cinder.SecretRef.Name != "" {
		p.item.warn("its secretRef is not used: the cinder plugin signs in as it is configured to")
	}
	p.request.Handle, p.filesystem.fsType = strings.ToLower(cinder.VolumeID), cmp.Or(cinder.FSType, defaultFS)
	return source{driverCinder, cinder.ReadOnly}, checkFields("spec.cinder", cinder.Unknown)
}

func (im *importer) fromCSI(p *plan, csi *csiSource) (source, error) {
	if csi.Driver == "" || csi.VolumeHandle == "" {
		return source{}, errors.New("its csi source needs a driver and a volumeHandle")
	}
	driver, err := im.route(csi.Driver)
	if err = cmp.Or(checkFields("spec.csi", csi.Unknown), err); err != nil {
		return source{}, err
	}
	if v, known := im.knownElsewhere(csi, driver); known {
		p.item.Volume = v.Name
		p.item.set(Unchanged, "as %s: %s on plugin %s", v.Name, v.Handle, v.Plugin)
		return source{}, nil
	}
	switch driver {
	case csi.Driver:
		p.throughDriver(csi)
	case driverRBD:
		err = p.fromCephCSI(csi, im.clusters)
	case driverCinder:
		err = p.fromCinderCSI(csi)
	}
	return source{driver, csi.ReadOnly}, err
}

// throughDriver gives a CSI volume to the plugin that runs its own driver.
func (p *plan) throughDriver(csi *csiSource) {
	p.request.Handle, p.filesystem.fsType, p.request.Context = csi.VolumeHandle, csi.FSType, csi.Attributes
	p.request.Secrets = volume.SecretRefs{
		Provision:  p.use(p.provisionSecret),
		Attach:     p.use(csi.AttachSecret),
		Stage:      p.use(csi.StageSecret),
		Publish:    p.use(csi.PublishSecret),
		Expand:     p.use(csi.ExpandSecret),
		ExpandNode: p.use(csi.NodeExpandSecret),
	}
}

// locate gives a Secret without a namespace that of the volume's claim.
func (p *plan) locate(secret reference) reference {
	secret.Namespace = cmp.Or(secret.Namespace, p.claim.Namespace)
	return secret
}

// use notes that the volume needs a Secret, and returns its name in the store.
func (p *plan) use(secret reference) string {
	ref := p.locate(secret).path()
	if ref != "" {
		p.secrets = append(p.secrets, ref)
	}
	return ref
}

// checkFields refuses unknown fields, as kubectl does: a misspelt pool or
// readOnly must not fall back to its default.
func checkFields(where string, unknown unknownFields) error {
	if len(unknown) == 0 {
		return nil
	}
	return fmt.Errorf("unknown field %s.%s: correct it or remove it", where, slices.Min(slices.Collect(maps.Keys(unknown))))
}
