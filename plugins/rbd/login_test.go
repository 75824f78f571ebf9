package rbd

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// keyOf returns a well-formed key that differs for each user.
func keyOf(user string) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "\x01\x00timetime\x10\x00%16s", user))
}

func TestSecretsOfCephCSI(t *testing.T) {
	secrets := map[string]volume.Secret{
		"plain":   {"key": keyOf("berth")},
		"user":    {"userID": "kube\r\n", "userKey": keyOf("kube") + "\r\n", "encryptionPassphrase": "x"},
		"admin":   {"adminID": "client.ops", "adminKey": keyOf("ops")},
		"both":    {"userID": "kube", "userKey": keyOf("kube"), "adminID": "ops", "adminKey": keyOf("ops")},
		"mixed":   {"key": keyOf("berth"), "userID": "kube", "userKey": keyOf("kube")},
		"swapped": {"userID": keyOf("kube"), "userKey": "kube"},
	}
	host := volume.Host{Secrets: func(_ context.Context, ref string) (volume.Secret, error) { return secrets[ref], nil }}
	for name, test := range map[string]struct {
		config Config
		spec   volume.Spec
		// admin and user are empty where the secret must be refused.
		admin, user string
	}{
		"a user does both":     {Config{Secret: "user"}, volume.Spec{}, "kube", "kube"},
		"an admin does both":   {Config{Secret: "admin"}, volume.Spec{}, "ops", "ops"},
		"each has its work":    {Config{Secret: "both"}, volume.Spec{}, "ops", "kube"},
		"one of two is stated": {Config{User: "client.kube", Secret: "both"}, volume.Spec{}, "kube", "kube"},
		"a bare key is first":  {Config{User: "berth", Secret: "mixed"}, volume.Spec{}, "berth", "berth"},
		"a volume's own secrets": {
			Config{User: "berth", Secret: "plain"}, volume.Spec{Secrets: volume.SecretRefs{Provision: "admin", Stage: "user"}}, "ops", "kube",
		},
		"another user is stated": {Config{User: "berth", Secret: "user"}, volume.Spec{}, "", ""},
		"swapped entries":        {Config{Secret: "swapped"}, volume.Spec{}, "", ""},
	} {
		test.config.Monitors = []string{"192.0.2.1"}
		p := New(test.config)
		s, err := p.config.resolve(test.spec)
		if err := errors.Join(err, p.Init(host)); err != nil {
			t.Fatal(name, err)
		}
		for as, want := range map[role]string{asAdmin: test.admin, asUser: test.user} {
			login, err := p.login(s, as)(t.Context())
			if want == "" && (!errors.Is(err, volume.ErrInvalid) || strings.Contains(err.Error(), keyOf("kube"))) ||
				want != "" && (err != nil || login.User != want || string(login.Key) != keyOf(want)) {
				t.Errorf("%s: the %s is %+v, %v; want %q", name, as, login, err, want)
			}
		}
	}
}
