package rbd

import (
	"cmp"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// identity is a Ceph user and where its key is. The secret comes first.
type identity struct{ name, secret, keyring string }

func (i identity) hasKey() bool { return i.secret != "" || i.keyring != "" }

// identities returns who makes and deletes a volume's image, and who maps it.
// A volume that names its keys by parameter has the defaults of Kubernetes;
// any other follows the configuration.
func (c Config) identities(params map[string]string, secrets volume.SecretRefs) (admin, user identity, err error) {
	pluginAdmin, pluginUser := c.ownIdentities()
	admin = identity{name: params[paramAdminID], secret: secrets.Provision}
	user = identity{name: params[paramUserID], secret: secrets.Stage, keyring: params[paramKeyring]}
	namesAdmin := admin != identity{}
	namesUser := user != identity{}

	if params[paramAdminSecretName] != "" {
		admin.name = cmp.Or(admin.name, "admin")
	}
	if params[paramUserSecretName] != "" || user.keyring != "" {
		user.name = cmp.Or(user.name, admin.name, "admin")
	}
	user.name = cmp.Or(user.name, admin.name, pluginUser.name)
	hasAdmin := pluginAdmin.hasKey() || c.CephConf != "" && cmp.Or(c.AdminUser, c.User) != ""
	if !namesAdmin && namesUser && (params[paramMonitors] != "" || !hasAdmin) {
		admin = user // all that a volume from Kubernetes, or from another cluster, has
	}
	admin.name = cmp.Or(admin.name, pluginAdmin.name)

	if admin.name, err = ceph.ParseUser(admin.name); err != nil {
		return admin, user, err
	}
	if user.name, err = ceph.ParseUser(user.name); err != nil {
		return admin, user, err
	}
	keyring := cmp.Or(user.keyring, c.Keyring)
	return admin.withKey(keyring, user, pluginAdmin, pluginUser), user.withKey(keyring, admin, pluginUser, pluginAdmin), nil
}

func (c Config) ownIdentities() (admin, user identity) {
	admin = identity{strings.TrimPrefix(c.AdminUser, "client."), c.AdminSecret, c.Keyring}
	user = identity{strings.TrimPrefix(c.User, "client."), c.Secret, c.Keyring}
	if c.AdminSecret == "" {
		admin.name = cmp.Or(admin.name, user.name)
	}
	admin.name = cmp.Or(admin.name, "admin")
	user.name = cmp.Or(user.name, admin.name)
	if admin.name == user.name {
		admin.secret, user.secret = cmp.Or(admin.secret, user.secret), cmp.Or(user.secret, admin.secret)
	}
	return admin, user
}

// withKey finds a key for an identity that has none. It never takes another user's.
func (i identity) withKey(keyring string, known ...identity) identity {
	for _, other := range append([]identity{i}, known...) {
		if other.name == i.name && other.hasKey() {
			return other
		}
	}
	return identity{name: i.name, keyring: keyring}
}

// statedIdentities are the users that were named for a secret, not assumed.
func (c Config) statedIdentities(params map[string]string, secrets volume.SecretRefs) []identity {
	stated := func(name, secret string) identity {
		return identity{name: strings.TrimPrefix(name, "client."), secret: secret}
	}
	return []identity{
		stated(c.AdminUser, c.AdminSecret), stated(c.User, c.Secret),
		stated(params[paramAdminID], secrets.Provision), stated(params[paramUserID], secrets.Stage),
	}
}
