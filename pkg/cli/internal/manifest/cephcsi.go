package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
)

// The settings of ceph-csi that the rbd plugin can take. A volume's attributes
// repeat its class's parameters.
var (
	// cephSettings are honoured, or checked to ask for nothing that is missing.
	cephSettings = []string{
		"clusterID", "pool", "radosNamespace", "dataPool", "imageFeatures", "imageFormat", "mkfsOptions", "volumeNamePrefix",
		"encrypted", "encryptionKMSID", "encryptionType", "mounter", "tryOtherMounters", "cephLogDir", "cephLogStrategy",
	}
	// cephImageSettings name an image that exists, or tell how it was made.
	cephImageSettings = []string{
		"staticVolume", "imageName", "journalPool", "stripeUnit", "stripeCount", "objectSize", "thickProvision", "topologyConstrainedPools",
		"fsType", "fstype", // the provisioner has copied a class's into the source's fsType
	}
)

// fromCephCSI gives a volume of ceph-csi to the rbd plugin.
func (p *plan) fromCephCSI(csi *csiSource, clusters cephClusters) (err error) {
	if clusters == nil {
		return errUnreadClusters
	}
	attributes := csi.Attributes
	if err := checkCephSettings("attribute", attributes, &p.item, cephImageSettings...); err != nil {
		return err
	}
	if p.request.Handle, err = clusters.imageOf(csi); err != nil {
		return err
	}
	if cluster, listed := clusters[attributes["clusterID"]]; listed {
		p.request.Parameters = map[string]string{"monitors": strings.Join(cluster.Monitors, ",")}
	} else if isStatic(csi) { // any other image has a name that no second cluster has
		warnOfUnlistedCluster(attributes, &p.item)
	}
	p.filesystem.fsType = cmp.Or(csi.FSType, defaultFS)
	if p.request.FormatIfBlank {
		p.filesystem.mkfsOptions = attributes["mkfsOptions"]
	}
	p.request.Secrets = volume.SecretRefs{Provision: p.use(p.provisionSecret), Stage: p.use(csi.StageSecret), Expand: p.use(csi.ExpandSecret)}
	return nil
}

func isStatic(csi *csiSource) bool {
	static, _ := strconv.ParseBool(csi.Attributes["staticVolume"]) // the driver reads anything else as false
	return static
}

// cephVolumeID matches the handle of a volume that ceph-csi made: a version,
// the cluster's id with its length, the pool's number and a UUID.
var cephVolumeID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[0-9a-f]{4}-[0-9a-f]{4}-.+-[0-9a-f]{16}-([0-9a-f-]{36})$`)
})

// imageOf returns the rbd plugin's handle for a volume of ceph-csi.
func (c cephClusters) imageOf(csi *csiSource) (string, error) {
	attributes, image := csi.Attributes, csi.VolumeHandle
	if !isStatic(csi) {
		id := cephVolumeID().FindStringSubmatch(csi.VolumeHandle)
		if id == nil {
			return "", errors.New(`its volumeHandle is not one that ceph-csi makes: if it is an image's name, add the attribute staticVolume: "true"`)
		}
		// Early releases of the driver did not note the name.
		image = cmp.Or(attributes["imageName"], cmp.Or(attributes["volumeNamePrefix"], "csi-vol-")+id[1])
		if !strings.HasSuffix(image, id[1]) {
			return "", errors.New("its attribute imageName and its volumeHandle name different images: correct the one that is wrong")
		}
	}
	parts := []string{attributes["pool"], c.namespace(attributes), image}
	if parts[0] == "" {
		return "", errors.New("it has no attribute pool: add it under volumeAttributes")
	}
	if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(part, "/") || part == "." || part == ".." }) {
		return "", errors.New("its pool, namespace or image is written as a path: give each by its name alone")
	}
	return path.Join(parts...), nil
}

// cephCSIClass puts the parameters of a ceph-csi class in the rbd plugin's terms.
func cephCSIClass(class *classConfig, clusters cephClusters, item *Item) error {
	if clusters == nil {
		return errUnreadClusters
	}
	given := class.Parameters
	if err := checkCephSettings("parameter", given, item); err != nil {
		return err
	}
	class.filesystem.mkfsOptions = given["mkfsOptions"]
	class.Parameters = pick(given, "pool", "dataPool", "imageFeatures", "imageFormat")
	if namespace := clusters.namespace(given); namespace != "" {
		class.Parameters["radosNamespace"] = namespace
	}
	if cluster, listed := clusters[given["clusterID"]]; listed {
		class.Parameters["monitors"] = strings.Join(cluster.Monitors, ",")
	} else {
		warnOfUnlistedCluster(given, item)
	}
	if given["volumeNamePrefix"] != "" {
		item.warn("its volumeNamePrefix is not used: the rbd plugin names its images itself")
	}
	class.Secrets = classSecrets{
		Provision: classSecret(given, "provisioner").path(),
		Stage:     classSecret(given, "node-stage").path(),
		Expand:    classSecret(given, "controller-expand").path(),
	}
	if s := class.Secrets; strings.Contains(s.Provision+s.Stage+s.Expand, "${") {
		return unsupported("it names a Secret by a template, which only Kubernetes fills in: replace that with a fixed name")
	}
	return nil
}

// checkCephSettings refuses what the rbd plugin cannot do, encryption above all.
func checkCephSettings(what string, settings map[string]string, item *Item, alsoHandled ...string) error {
	if text, given := settings["encrypted"]; given {
		if encrypted, err := strconv.ParseBool(text); err != nil {
			return fmt.Errorf("its %s encrypted is %.20q: write true or false", what, text)
		} else if encrypted {
			return unsupported("it is encrypted by ceph-csi, which the rbd plugin cannot do: run that driver as a plugin of type csi")
		}
	}
	if mounter := settings["mounter"]; mounter != "" && mounter != "rbd" {
		item.warn("its mounter %s is not used: the plugin's mapper decides how an image is mapped", mounter)
	}
	return refuseOthers(what, settings, driverRBD, slices.Concat(cephSettings, alsoHandled)...)
}

func warnOfUnlistedCluster(settings map[string]string, item *Item) {
	item.warn("its clusterID %q is taken for the plugin's own Ceph cluster: if that may be wrong, or it stands for a RADOS namespace, add the ConfigMap %s to the file",
		settings["clusterID"], cephConfigName)
}
