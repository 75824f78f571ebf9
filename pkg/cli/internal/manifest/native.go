package manifest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager"
)

// nativeDriver returns the type of plugin that reaches a CSI driver's backend
// without that driver, or "" if there is none.
func nativeDriver(csiDriver string) string {
	switch {
	// Rook and OpenShift put their namespace before the name.
	case strings.HasSuffix("."+csiDriver, ".rbd.csi.ceph.com"):
		return driverRBD
	case csiDriver == "cinder.csi.openstack.org":
		return driverCinder
	}
	return ""
}

// route returns the driver that takes a CSI driver's objects: itself if it is
// configured, and else the native one. Choosing a plugin overrides that.
func (im *importer) route(csiDriver string) (string, error) {
	native := nativeDriver(csiDriver)
	switch {
	case native == "":
		return csiDriver, nil
	case slices.ContainsFunc(im.candidates(native), func(p manager.Plugin) bool { return p.Name == im.Plugin }):
		return native, nil
	case len(im.candidates(csiDriver)) > 0:
		return csiDriver, nil
	}
	if err := im.checkAllAnswer(csiDriver); err != nil {
		return "", fmt.Errorf("%w; start it, or choose a plugin of type %s with --plugin", err, native)
	}
	return native, nil
}

// knownElsewhere finds a volume that an earlier import gave to the other route,
// where the backend's volume has another handle and would pass for a new one.
func (im *importer) knownElsewhere(csi *csiSource, driver string) (manager.Volume, bool) {
	other, handle := csi.Driver, csi.VolumeHandle
	if driver == csi.Driver {
		other = nativeDriver(csi.Driver)
	}
	switch other {
	case "":
		return manager.Volume{}, false
	case driverRBD:
		handle, _ = im.clusters.imageOf(csi) // with no handle, nothing matches
	case driverCinder:
		handle = strings.ToLower(handle)
	}
	for _, plugin := range im.plugins {
		if v, ok := im.known[storage{plugin: plugin.Name, handle: handle}]; ok && (plugin.Driver == other || plugin.Driver == "") {
			return v, true
		}
	}
	return manager.Volume{}, false
}

// kubernetesKey matches the parameters and attributes that are Kubernetes' own,
// and no setting of a driver: references to Secrets, and notes on a volume's origin.
var kubernetesKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(storage\.kubernetes\.io/csiProvisionerIdentity|csi\.storage\.k8s\.io/` +
		`(pv/name|pvc/name(space)?|(provisioner|controller-(publish|expand|modify)|node-(stage|publish|expand))-secret-name(space)?))$`)
})

// refuseOthers refuses the first of a driver's settings that is not among those
// handled, since the native plugin would drop it.
func refuseOthers(what string, settings map[string]string, native string, handled ...string) error {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if !kubernetesKey().MatchString(name) && settings[name] != "" && !slices.Contains(handled, name) {
			return unsupported("the %s plugin cannot honour its %s %s: remove that from the file to do without it, or run its driver as a plugin of type csi", native, what, name)
		}
	}
	return nil
}

// classSecret returns the Secret that a CSI class names for one step, such as "node-stage".
func classSecret(parameters map[string]string, step string) reference {
	prefix := "csi.storage.k8s.io/" + step + "-secret-"
	return reference{Namespace: parameters[prefix+"namespace"], Name: parameters[prefix+"name"]}
}

// pick returns the named settings that have a value.
func pick(settings map[string]string, names ...string) map[string]string {
	picked := map[string]string{}
	for _, name := range names {
		if settings[name] != "" {
			picked[name] = settings[name]
		}
	}
	return picked
}
