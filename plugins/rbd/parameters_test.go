package rbd

import (
	"errors"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

type params = map[string]string

func TestIdentities(t *testing.T) {
	one := Config{User: "berth", Secret: "s"}
	two := Config{User: "berth", Secret: "s", AdminSecret: "a"}
	for name, test := range map[string]struct {
		config      Config
		params      params
		admin, user identity
	}{
		"nothing":        {Config{}, nil, identity{name: "admin"}, identity{name: "admin"}},
		"only a secret":  {Config{Secret: "s"}, nil, identity{"admin", "s", ""}, identity{"admin", "s", ""}},
		"one for both":   {one, nil, identity{"berth", "s", ""}, identity{"berth", "s", ""}},
		"one for each":   {two, nil, identity{"admin", "a", ""}, identity{"berth", "s", ""}},
		"only an admin":  {Config{AdminUser: "client.ops", AdminSecret: "a"}, nil, identity{"ops", "a", ""}, identity{"ops", "a", ""}},
		"shared keyring": {Config{User: "berth", Keyring: "/k"}, params{"userId": "x"}, identity{"berth", "", "/k"}, identity{"x", "", "/k"}},
		"a class's admin is the default user": {
			one, params{"adminSecretName": "k", "adminSecretNamespace": "ns"}, identity{"admin", "ns/k", ""}, identity{"admin", "ns/k", ""},
		},
		"a class's user secret goes with its admin's name": {
			one, params{"adminId": "kube", "adminSecretName": "a", "userSecretName": "u"}, identity{"kube", "a", ""}, identity{"kube", "u", ""},
		},
		"a class's user under the plugin's admin": {
			two, params{"userId": "app", "userSecretName": "u"}, identity{"admin", "a", ""}, identity{"app", "u", ""},
		},
		"a volume with its own monitors": {
			two, params{"monitors": "m", "userId": "app", "keyring": "/k"}, identity{"app", "", "/k"}, identity{"app", "", "/k"},
		},
		"never another user's key": {one, params{"userId": "stranger"}, identity{"berth", "s", ""}, identity{name: "stranger"}},
	} {
		s, err := test.config.resolve(volume.Spec{Parameters: test.params})
		if err != nil || s.admin != test.admin || s.user != test.user {
			t.Errorf("%s: got the admin %v and the user %v: %v", name, s.admin, s.user, err)
		}
	}
}

func TestBadParameters(t *testing.T) {
	for _, bad := range []params{
		{"imageFormat": "1"}, {"imageFeatures": "fast"}, {"monitors": "a=b"}, {"pool": "a/b"},
		{"radosNamespace": "a@b"}, {"userId": "x,secret=y"}, {"keyring": "relative"},
	} {
		if _, err := (Config{}).resolve(volume.Spec{Parameters: bad}); !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("%v gave %v", bad, err)
		}
	}
}

func TestBadConfig(t *testing.T) {
	for _, bad := range []Config{{Mapper: "nbd"}, {Timeout: -time.Second}, {Monitors: []string{"a:b"}}, {User: "a b"}} {
		if err := New(bad).Init(volume.Host{}); !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("%+v gave %v", bad, err)
		}
	}
}

func TestPlaceOutlastsTheConfiguration(t *testing.T) {
	for _, want := range []ceph.Place{{Pool: "old"}, {Pool: "old", Namespace: "team"}} {
		s, err := Config{Pool: "new", RadosNamespace: "other"}.resolve(volume.Spec{Parameters: withPlace(nil, want)})
		if err != nil || s.place != want {
			t.Errorf("%v became %v: %v", want, s.place, err)
		}
	}
}
