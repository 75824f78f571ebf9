package rbd

import (
	"cmp"
	"maps"
	"path/filepath"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

const (
	paramMonitors             = "monitors"
	paramAdminID              = "adminId"
	paramAdminSecretName      = "adminSecretName"
	paramAdminSecretNamespace = "adminSecretNamespace"
	paramUserID               = "userId"
	paramUserSecretName       = "userSecretName"
	paramUserSecretNamespace  = "userSecretNamespace"
	paramKeyring              = "keyring"
	paramPool                 = "pool"
	paramNamespace            = "radosNamespace"
	paramDataPool             = "dataPool"
	paramImageFormat          = "imageFormat"
	paramImageFeatures        = "imageFeatures"
	paramFSType               = "fsType"
)

func parameterNames() []string {
	return []string{
		paramMonitors, paramAdminID, paramAdminSecretName, paramAdminSecretNamespace,
		paramUserID, paramUserSecretName, paramUserSecretNamespace, paramKeyring,
		paramPool, paramNamespace, paramDataPool, paramImageFormat, paramImageFeatures, paramFSType,
	}
}

// defaultFeatures are Ceph's own, which every kernel that Berth runs on has.
const defaultFeatures = ceph.Layering | ceph.ExclusiveLock | ceph.ObjectMap | ceph.FastDiff | ceph.DeepFlatten

// settings are a volume's parameters over the plugin's configuration.
type settings struct {
	monitors    []string
	cephConf    string
	admin, user identity
	stated      []identity
	// ownSecrets are those that the volume names itself.
	ownSecrets volume.SecretRefs
	place      ceph.Place
	layout     ceph.Layout
}

func (c Config) resolve(spec volume.Spec) (s settings, err error) {
	params := spec.Parameters
	if s.monitors, err = ceph.ParseMonitors(cmp.Or(params[paramMonitors], strings.Join(c.Monitors, ","))); err != nil {
		return s, err
	}
	for _, path := range []string{params[paramKeyring], c.Keyring} {
		if path != "" && !filepath.IsAbs(path) {
			return s, volume.Errorf(volume.ErrInvalid, "the keyring must be given as a file's absolute path")
		}
	}
	if s.cephConf = c.CephConf; s.cephConf != "" && !filepath.IsAbs(s.cephConf) {
		return s, volume.Errorf(volume.ErrInvalid, "cephConf must be given as a file's absolute path")
	}
	s.ownSecrets = spec.Secrets
	s.ownSecrets.Provision = cmp.Or(spec.Secrets.Provision, secretRef(params[paramAdminSecretNamespace], params[paramAdminSecretName]))
	s.ownSecrets.Stage = cmp.Or(spec.Secrets.Stage, secretRef(params[paramUserSecretNamespace], params[paramUserSecretName]))
	s.stated = c.statedIdentities(params, s.ownSecrets)
	if s.admin, s.user, err = c.identities(params, s.ownSecrets); err != nil {
		return s, err
	}

	s.place = ceph.Place{Pool: params[paramPool], Namespace: params[paramNamespace]}
	if s.place.Pool == "" {
		s.place = ceph.Place{Pool: cmp.Or(c.Pool, "rbd"), Namespace: cmp.Or(s.place.Namespace, c.RadosNamespace)}
	}
	if err := s.place.Check(); err != nil {
		return s, err
	}
	s.layout, err = parseLayout(params)
	return s, err
}

func (s settings) checkMonitors() error {
	if len(s.monitors) == 0 && s.cephConf == "" {
		return volume.Errorf(volume.ErrInvalid, "no Ceph monitor is known: set monitors or cephConf in the plugin's configuration, or monitors as a parameter")
	}
	return nil
}

func parseLayout(params map[string]string) (layout ceph.Layout, err error) {
	if format := params[paramImageFormat]; format != "" && format != "2" {
		return layout, volume.Errorf(volume.ErrInvalid, "%s %q cannot be used, as Ceph now makes only format 2: set it to 2, or leave it out", paramImageFormat, format)
	}
	layout = ceph.Layout{Features: defaultFeatures, DataPool: params[paramDataPool]}
	if list := params[paramImageFeatures]; list != "" {
		layout.Features, err = ceph.ParseFeatures(list)
	}
	return layout, err
}

func secretRef(namespace, name string) string {
	if namespace == "" || name == "" {
		return name
	}
	return namespace + "/" + name
}

func withPlace(params map[string]string, place ceph.Place) map[string]string {
	pinned := map[string]string{}
	maps.Copy(pinned, params)
	pinned[paramPool] = place.Pool
	if place.Namespace != "" {
		pinned[paramNamespace] = place.Namespace
	}
	return pinned
}
