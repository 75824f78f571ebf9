package rbd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// role is the work that a login is for. Its value starts the names of the
// entries that ceph-csi keeps for that work in a secret.
type role string

const (
	asAdmin role = "admin" // makes, grows and deletes images
	asUser  role = "user"  // maps them
)

// login reads the secret and the files anew at each use, so that they can change.
func (p *Plugin) login(s settings, as role) func(context.Context) (ceph.Login, error) {
	who := s.user
	if as == asAdmin {
		who = s.admin
	}
	return func(ctx context.Context) (login ceph.Login, err error) {
		login = ceph.Login{Monitors: s.monitors, User: who.name}
		switch {
		case who.secret != "":
			login.User, login.Key, err = p.readSecret(ctx, s, who, as)
		case who.keyring != "":
			login.Key, err = ceph.ReadKeyring(who.keyring, who.name)
		}
		if err != nil || s.cephConf == "" {
			return login, cmp.Or(s.checkMonitors(), err)
		}
		return withConf(login, s.cephConf)
	}
}

// withConf takes from a ceph.conf what the login leaves open.
func withConf(login ceph.Login, path string) (ceph.Login, error) {
	conf, err := ceph.ReadConf(path, login.User)
	if err == nil && len(login.Monitors) == 0 {
		login.Monitors, err = conf.Monitors()
	}
	if err == nil && login.Key == "" {
		login.Key, err = conf.Key()
	}
	login.Options = conf.Options()
	return login, err
}

func (p *Plugin) readSecret(ctx context.Context, s settings, who identity, as role) (string, ceph.Key, error) {
	secret, err := p.caller.Host.Secrets(ctx, who.secret)
	if err != nil {
		// Not wrapped: a secret that is not found must not pass for a missing image.
		return "", "", volume.Errorf(volume.ErrInvalid, "the key of client.%s: %s", who.name, err.Error())
	}
	stated := slices.Contains(s.stated, identity{name: who.name, secret: who.secret})
	user, key, err := credentials(secret, as, who.name, stated)
	if err != nil {
		err = fmt.Errorf("secret %s: %w", who.secret, err)
	}
	return user, key, err
}

// credentials returns the user and key that a secret holds. A bare key is that
// of the given user. A secret in ceph-csi's form names its own users, and the
// given one must be among them if it was stated.
func credentials(secret volume.Secret, as role, user string, stated bool) (string, ceph.Key, error) {
	var others []string
	for _, pair := range []role{as, asUser, asAdmin} {
		id, key := secret[string(pair)+"ID"], secret[string(pair)+"Key"]
		if id == "" || key == "" || secret["key"] != "" {
			continue
		}
		named, err := ceph.ParseUser(strings.TrimSpace(id))
		if err != nil {
			// The entry is not shown, as it may hold the key by mistake.
			return "", "", volume.Errorf(volume.ErrInvalid, "its entry %sID is not a Ceph user name: use letters, digits and ._@+-", pair)
		}
		if !stated || named == user {
			parsed, err := ceph.ParseKey(key)
			return named, parsed, err
		}
		others = append(others, named)
	}
	if len(others) > 0 {
		return "", "", volume.Errorf(volume.ErrInvalid, "it is for client.%s, not client.%s: leave out the user's name, or name another secret", others[0], user)
	}
	key, err := ceph.KeyFromSecret(secret)
	return user, key, err
}
