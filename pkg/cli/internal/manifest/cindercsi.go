package manifest

import (
	"cmp"
	"strings"
)

// cinderResizeRequired marks a copy whose disk may be larger than its filesystem.
const cinderResizeRequired = "cinder.csi.openstack.org/resizeRequired"

// fromCinderCSI gives a volume of Cinder's CSI driver to the cinder plugin.
func (p *plan) fromCinderCSI(csi *csiSource) error {
	// The affinities only told Cinder where to make the volume.
	if err := refuseOthers("attribute", csi.Attributes, driverCinder, "affinity", "anti-affinity", cinderResizeRequired); err != nil {
		return err
	}
	if strings.EqualFold(csi.Attributes[cinderResizeRequired], "true") {
		p.item.warn("it is a copy, which its driver would grow at the first mount: if no pod has used it, run `berth expand` with its present size")
	}
	if cmp.Or(csi.AttachSecret, csi.StageSecret, csi.PublishSecret).Name != "" {
		p.item.warn("its Secrets are not used: the cinder plugin signs in as it is configured to")
	}
	p.request.Handle, p.filesystem.fsType = strings.ToLower(csi.VolumeHandle), cmp.Or(csi.FSType, defaultFS)
	return nil
}

// cinderCSIClass puts the parameters of that driver's class in the cinder plugin's terms.
func cinderCSIClass(class *classConfig, item *Item) error {
	given := class.Parameters
	if err := refuseOthers("parameter", given, driverCinder, "type", "availability"); err != nil {
		return err
	}
	if secret := classSecret(given, "provisioner"); secret.Name != "" {
		item.warn("its Secret %s, which chooses a cloud, is not used: check that the plugin signs in to that cloud", secret.path())
	}
	class.Parameters = pick(given, "type", "availability")
	return nil
}
