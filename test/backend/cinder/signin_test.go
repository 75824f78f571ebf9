//go:build backends && ceph

package cinder_test

import (
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder"
	"github.com/berth-volumes/berth/test/internal/rig"
)

func (n *node) health(config cinder.Config) error {
	return n.pluginWith(config).CheckHealth(ctx(n.t), volume.CheckHealthRequest{})
}

func (p *project) createCredential(expires *time.Time) (*applicationcredentials.ApplicationCredential, error) {
	opts := applicationcredentials.CreateOpts{Name: rand.Text(), ExpiresAt: expires}
	return applicationcredentials.Create(ctx(p.t), p.keystone, p.UserID, opts).Extract()
}

// TestSignIn sets variables, so it runs alone.
func TestSignIn(t *testing.T) {
	p := newProject(t)
	secure := newProxy(t, httptest.NewTLSServer)
	credential := must(p.createCredential(nil)).get(t)
	dir := t.TempDir()
	ca, file := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "clouds.yaml")
	check(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.keystone.Certificate().Raw}), 0o600))
	user := fmt.Sprintf("username: %[1]s, project_name: %[1]s, user_domain_name: Default, project_domain_name: Default", p.Name)
	check(t, os.WriteFile(file, fmt.Appendf(nil, `clouds:
  password:    {region_name: RegionOne, auth: {auth_url: %[1]q, %[2]s, password: %[3]s}}
  unversioned: {interface: internal, auth: {auth_url: %[8]q, %[2]s, password: %[3]s}}
  no-password: {auth: {auth_url: %[1]q, %[2]s}}
  wrong:       {auth: {auth_url: %[1]q, %[2]s, password: not-%[3]s}}
  application: {auth_type: v3applicationcredential, auth: {auth_url: %[1]q, application_credential_id: %[4]s, application_credential_secret: %[5]q}}
  private:     {cacert: %[7]q, auth: {auth_url: %[6]q, %[2]s, password: %[3]s}}
  untrusted:   {auth: {auth_url: %[6]q, %[2]s, password: %[3]s}}
  insecure:    {insecure: true, auth: {auth_url: %[6]q, %[2]s, password: %[3]s}}
  older-names: {auth: {auth_url: %[1]q, username: %[9]s, tenant_name: %[9]s, default_domain_name: Default, password: %[3]s}}
  vendor:      {profile: examplecloud, auth: {auth_url: %[1]q, %[2]s, password: %[3]s}}
  regional:    {regions: [Mars, {name: RegionOne, values: {auth: {auth_url: %[1]q}}}], auth: {%[2]s, password: %[3]s}}
  overridden:  {region_name: Mars, block_storage_endpoint_override: "http://%[10]s", auth: {auth_url: %[1]q, %[2]s, password: %[3]s}}
  closed:      {auth: {auth_url: "http://127.0.0.1:1/v3", %[2]s, password: %[3]s}}
`, keystoneURL, user, p.Password, credential.ID, credential.Secret, secure.authURL(), ca, strings.TrimSuffix(keystoneURL, "/v3"), p.Name, rig.CinderAddress), 0o600))

	for _, c := range []struct {
		name   string
		config cinder.Config
		env    map[string]string
		class  error
		says   string
	}{
		{name: "password", config: cinder.Config{Cloud: "password", CloudsFile: file}},
		{name: "unversioned URL", config: cinder.Config{Cloud: "unversioned", CloudsFile: file}},
		{name: "application credential", config: cinder.Config{Cloud: "application", CloudsFile: file}},
		{name: "password in a secret", config: cinder.Config{Cloud: "no-password", CloudsFile: file, Secret: "cloud"}},
		{name: "OS_CLOUD", env: map[string]string{"OS_CLOUD": "password", "OS_CLIENT_CONFIG_FILE": file}},
		{name: "openrc", env: p.variables(keystoneURL)},
		{name: "openrc with an application credential", env: map[string]string{"OS_AUTH_URL": keystoneURL, "OS_PROJECT_NAME": p.Name,
			"OS_APPLICATION_CREDENTIAL_ID": credential.ID, "OS_APPLICATION_CREDENTIAL_SECRET": credential.Secret}},
		{name: "private CA", config: cinder.Config{Cloud: "private", CloudsFile: file}},
		{name: "private CA in the configuration", config: cinder.Config{Cloud: "untrusted", CloudsFile: file, CACert: ca}},
		{name: "insecure", config: cinder.Config{Cloud: "insecure", CloudsFile: file}},
		{name: "older names", config: cinder.Config{Cloud: "older-names", CloudsFile: file}},
		{name: "vendor's profile", config: cinder.Config{Cloud: "vendor", CloudsFile: file}},
		{name: "values of a region", config: cinder.Config{Cloud: "regional", CloudsFile: file, Region: "RegionOne"}},
		{name: "unversioned override", config: cinder.Config{Cloud: "overridden", CloudsFile: file}},
		{name: "unknown CA", config: cinder.Config{Cloud: "untrusted", CloudsFile: file}, class: volume.ErrInvalid, says: "caCert"},
		{name: "wrong password", config: cinder.Config{Cloud: "wrong", CloudsFile: file}, class: volume.ErrInvalid, says: "rejected the credentials"},
		{name: "no password", config: cinder.Config{Cloud: "no-password", CloudsFile: file}, class: volume.ErrInvalid, says: "password"},
		{name: "wrong region", config: cinder.Config{Cloud: "password", CloudsFile: file, Region: "Mars"}, class: volume.ErrInvalid, says: "one of RegionOne"},
		{name: "unreachable", config: cinder.Config{Cloud: "closed", CloudsFile: file}, class: volume.ErrUnavailable, says: "Keystone at 127.0.0.1:1"},
		{name: "missing secret", config: cinder.Config{Secret: "absent"}, class: volume.ErrInvalid, says: "absent"},
		{name: "nothing", class: volume.ErrInvalid, says: "OS_AUTH_URL"},
	} {
		t.Run(c.name, func(t *testing.T) {
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			n := p.in(t).newNode("a", "")
			n.Variables = map[string]string{"OS_PASSWORD": p.Password + "\n"}
			c.config.Attach, c.config.CephSecret = cinder.AttachDirect, "ceph"
			err := n.health(c.config)
			if c.class == nil {
				check(t, err)
				return
			}
			if wantError(t, err, c.class, c.says); strings.Contains(err.Error(), p.Password) {
				t.Fatalf("the error %q holds the password", err)
			}
		})
	}
}

func TestExpiredTokenIsReplaced(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	// A token ends with its application credential.
	var token string
	for life := 2 * time.Second; token == "" && life < 2*time.Minute; life *= 2 {
		if credential, err := p.createCredential(new(time.Now().UTC().Add(life))); err == nil {
			auth := gophercloud.AuthOptions{IdentityEndpoint: keystoneURL, ApplicationCredentialID: credential.ID, ApplicationCredentialSecret: credential.Secret}
			if provider, err := openstack.AuthenticatedClient(ctx(t), auth); err == nil {
				token = provider.Token()
			}
		}
	}
	eventually(t, "the token has expired", func() bool { return !must(tokens.Validate(ctx(t), asAdmin(t, keystoneURL), token)).get(t) })

	n := p.newNode("a", "")
	n.proxy.inject(createVolume, 1, func(w http.ResponseWriter, r *http.Request, forward func(http.ResponseWriter)) {
		r.Header.Set("X-Auth-Token", token)
		forward(w)
	})
	made := must(n.plugin().Provision(ctx(t), volume.ProvisionRequest{Tags: newTags("data"), Size: 1})).get(t)
	p.wantVolumes("", made.Handle)
	if got := n.proxy.count(signIn); got != 2 {
		t.Fatalf("the plugin signed in %d times, want 2", got)
	}
}

func TestRepliesCannotLeakSecrets(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "")
	n.proxy.inject(getLimits, 1, func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) {
		http.Error(w, fmt.Sprintf(`{"badRequest": {"message": "odd\n%s %s"}}`, r.Header.Get("X-Auth-Token"), p.Password), http.StatusBadRequest)
	})
	wantError(t, n.health(n.config()), volume.ErrInvalid, "odd [redacted] [redacted]")
}
