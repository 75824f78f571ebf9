package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	mountOptionsAnnotation    = "volume.beta.kubernetes.io/mount-options"
	provisionSecretAnnotation = "volume.kubernetes.io/provisioner-deletion-secret-"
)

// plan is one PersistentVolume on its way in. It is settled once its item has
// a result.
type plan struct {
	item    Item
	request manager.ImportRequest
	// filesystem goes into the request unless the volume is a raw device.
	filesystem filesystem
	// claim is zero if the volume has none.
	claim   reference
	secrets []string
	// provisionSecret is the one that a CSI provisioner noted on the volume.
	provisionSecret reference
	// released says that the claim is gone, and known that Berth has the volume.
	released, known bool
}

func (im *importer) plan(f *File) []*plan {
	claimOf := map[string]reference{}
	for _, c := range f.claims {
		claimOf[c.Spec.VolumeName] = c.Metadata.reference
	}
	plans := make([]*plan, len(f.volumes))
	for i, pv := range f.volumes {
		p := &plan{
			item:     Item{Kind: kindVolume, Name: pv.Metadata.Name},
			request:  manager.ImportRequest{DryRun: im.DryRun, Own: im.Own, FormatIfBlank: im.FormatIfBlank},
			claim:    cmp.Or(pv.Spec.ClaimRef, claimOf[pv.Metadata.Name]),
			released: pv.Status.Phase == "Released" || pv.Status.Phase == "Failed",
		}
		if err := im.translate(pv, p); err != nil {
			p.item.Warnings = nil
			p.item.fail(err)
		}
		plans[i] = p
	}
	return plans
}

// translate fills in all of p's request but the name.
func (im *importer) translate(pv persistentVolume, p *plan) error {
	if pv.Metadata.Name == "" {
		return errors.New("it has no metadata.name")
	}
	spec, request := pv.Spec, &p.request
	p.provisionSecret = reference{
		Namespace: pv.Metadata.Annotations[provisionSecretAnnotation+"namespace"],
		Name:      pv.Metadata.Annotations[provisionSecretAnnotation+"name"],
	}
	source, err := im.translateSource(p, spec)
	if err != nil || p.item.Result != "" {
		return err
	}
	switch strings.ToLower(spec.VolumeMode) {
	case "block":
		request.Block = true
	case "", "filesystem":
		p.filesystem.mountOptions = spec.MountOptions
		if old := pv.Metadata.Annotations[mountOptionsAnnotation]; old != "" {
			p.filesystem.mountOptions = []string{old}
		}
		readOnly, err := p.filesystem.read(&request.Options)
		if err != nil {
			return err
		}
		source.readOnly = source.readOnly || readOnly
	default:
		return fmt.Errorf("unknown volumeMode %q: use Filesystem or Block", spec.VolumeMode)
	}
	shareable := request.Block || source.driver != driverRBD && source.driver != driverCinder
	if request.Access, err = accessMode(spec.AccessModes, source.readOnly, shareable); err != nil {
		return err
	}
	if request.Size, err = parseSize(spec.Capacity.Storage); err != nil {
		return err
	}
	plugin, err := im.pluginFor(source.driver)
	if err != nil {
		return err
	}
	request.Plugin = plugin.Name
	p.translateAffinity(spec.NodeAffinity.Required.Terms, plugin.Topology)

	if policy := spec.ReclaimPolicy; strings.EqualFold(policy, "Delete") || strings.EqualFold(policy, "Recycle") {
		p.item.warn(`its reclaim policy is %s, so Kubernetes destroys the data when the claim is deleted: first run kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`,
			policy, pv.Metadata.Name)
	} else if request.Own && strings.EqualFold(policy, "Retain") {
		request.Retain = true // nothing destroys a volume that is not owned
		p.item.warn("its reclaim policy is Retain, so an engine's remove keeps it, but with --own `berth delete` destroys the data")
	}
	return nil
}

// accessMode picks the widest of the modes that a volume offers. Shareable says
// that several nodes might write it, which is not so for a disk's filesystem.
func accessMode(names []string, readOnly, shareable bool) (volume.AccessMode, error) {
	if len(names) == 0 {
		names = []string{"ReadWriteOnce"}
	}
	var modes []volume.AccessMode
	for _, name := range names {
		mode, err := volume.ParseAccessMode(name)
		if err != nil {
			return "", err
		}
		modes = append(modes, mode)
	}
	switch {
	case readOnly && slices.ContainsFunc(modes, volume.AccessMode.MultiNode):
		return volume.MultiNodeReaderOnly, nil
	case readOnly:
		return volume.SingleNodeReaderOnly, nil
	case shareable && slices.Contains(modes, volume.MultiNodeMultiWriter):
		return volume.MultiNodeMultiWriter, nil
	}
	for _, mode := range []volume.AccessMode{volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.MultiNodeMultiWriter} {
		if slices.Contains(modes, mode) {
			return mode, nil
		}
	}
	return modes[0], nil
}

// hugeExponent matches quantities that would take minutes to work out.
var hugeExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)

func parseSize(text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	if len(text) <= 40 && !hugeExponent.MatchString(text) {
		if size, err := resource.ParseQuantity(text); err == nil && size.Sign() >= 0 && size.CmpInt64(math.MaxInt64) < 0 {
			return size.Value(), nil
		}
	}
	return 0, fmt.Errorf("capacity.storage %.40q is not a size: write it like 10Gi", text)
}

// maxPlaces bounds the combinations of a node affinity's values.
const maxPlaces = 256

// translateAffinity keeps what a node affinity says in the plugin's own topology
// keys. Berth's nodes have no other labels.
func (p *plan) translateAffinity(terms []nodeTerm, node volume.Topology) {
	for _, term := range terms {
		places := []volume.Topology{{}}
		for _, e := range term.Expressions {
			if _, reported := node[e.Key]; !reported || e.Operator != "In" || len(e.Values) == 0 || len(places)*len(e.Values) > maxPlaces {
				p.item.warn("its node affinity on %s is not enforced: mount it only on nodes that can reach it", e.Key)
				continue
			}
			var narrower []volume.Topology
			for _, place := range places {
				for _, value := range e.Values {
					place := maps.Clone(place)
					place[e.Key] = value
					narrower = append(narrower, place)
				}
			}
			places = narrower
		}
		p.request.Topology = append(p.request.Topology, places...)
	}
	if slices.ContainsFunc(p.request.Topology, func(place volume.Topology) bool { return len(place) == 0 }) {
		p.request.Topology = nil // one term allows every node
	}
}
