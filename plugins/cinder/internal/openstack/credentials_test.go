package openstack

import (
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/berth-volumes/berth/pkg/volume"
)

const login = "auth_url: 'http://id.example/v3', username: u, password: p"

// saveFiles writes pairs of a name and a text to a new folder, which it makes
// the current one. It clears the variables that would lead elsewhere.
func saveFiles(t *testing.T, pairs ...string) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OS_") || name == "HOME" || name == "XDG_CONFIG_HOME" {
			t.Setenv(name, "")
		}
	}
	t.Chdir(t.TempDir())
	for i := 0; i < len(pairs); i += 2 {
		if err := os.WriteFile(pairs[i], []byte(pairs[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func load(t *testing.T, entry string) Credentials {
	t.Helper()
	saveFiles(t, "clouds.yaml", "clouds: {a: {"+entry+"}}")
	c, err := Source{Cloud: "a", File: "clouds.yaml"}.Load()
	if err != nil {
		t.Fatalf("%s: %v", entry, err)
	}
	return c
}

func TestScope(t *testing.T) {
	type signIn struct {
		userDomainID, userDomainName string
		scope                        gophercloud.AuthScope
	}
	for auth, want := range map[string]signIn{
		"tenant_name: lab": {"default", "", gophercloud.AuthScope{ProjectName: "lab", DomainID: "default"}},
		"tenant_id: p1":    {"default", "", gophercloud.AuthScope{ProjectID: "p1"}},
		"project-name: lab, default_domain_id: corp":                          {"corp", "", gophercloud.AuthScope{ProjectName: "lab", DomainID: "corp"}},
		"project_name: lab, default_domain_name: Corp":                        {"", "Corp", gophercloud.AuthScope{ProjectName: "lab", DomainName: "Corp"}},
		"project_name: lab, default_domain_id: corp, user_domain_name: Staff": {"", "Staff", gophercloud.AuthScope{ProjectName: "lab", DomainID: "corp"}},
	} {
		c := load(t, "auth: {"+login+", "+auth+"}")
		if got := (signIn{c.auth.DomainID, c.auth.DomainName, *c.auth.Scope}); got != want {
			t.Errorf("%s: got %+v, want %+v", auth, got, want)
		}
	}
}

func TestVerification(t *testing.T) {
	for option, skips := range map[string]bool{"verify: true": false, "insecure: false": false, "insecure: True": true, "insecure: 'yes'": true, "verify: no": true} {
		if got := load(t, option+", auth: {"+login+"}").tls.InsecureSkipVerify; got != skips {
			t.Errorf("%s: skipping is %t", option, got)
		}
	}
}

func TestEndpoint(t *testing.T) {
	for _, c := range []struct {
		of                   service
		listed, option, want string
	}{
		{cinder, "http://c.example/volume", "", "http://c.example/volume/v3/p1/"},
		{cinder, "http://c.example/v3", "", "http://c.example/v3/"},
		{cinder, "http://c.example/v2/p1", "", "http://c.example/v3/p1/"},
		{cinder, "http://c.example/v3", "block_storage_endpoint_override: 'http://o.example/v3/%(project_id)s'", "http://o.example/v3/p1/"},
		{cinder, "http://c.example/v3", "volumev3_endpoint_override: 'http://{region_name}.example', region_name: west", "http://west.example/v3/p1/"},
		{cinder, "http://c.example/v3", "compute_endpoint_override: 'http://o.example'", "http://c.example/v3/"},
		{nova, "http://n.example/compute/", "", "http://n.example/compute/v2.1/"},
		{nova, "http://n.example/v2.1", "regions: [{name: east, values: {compute_endpoint_override: 'http://e.example/v2.1'}}, west]", "http://e.example/v2.1/"},
	} {
		s := &session{Credentials: load(t, "auth: {"+login+"}, "+c.option), project: "p1",
			catalog: []tokens.CatalogEntry{{Type: c.of.types[0], Endpoints: []tokens.Endpoint{{Interface: "public", URL: c.listed}}}}}
		if got, err := s.endpoint(c.of); got != c.want {
			t.Errorf("%s with %q: got %q, %v, want %s", c.listed, c.option, got, err, c.want)
		}
	}
}

func TestFilesAreMerged(t *testing.T) {
	saveFiles(t,
		"clouds.yaml", "\ufeffclouds:\r\n  a:\r\n    profile: vendor\r\n    auth:\r\n      username: u\r\n",
		"secure.yaml", "clouds: {a: {auth: {password: 0123}}}",
		"clouds-public.yaml", "public-clouds: {vendor: {regions: [east, west], auth: {auth_url: 'http://{region_name}.example/v3'}}}")
	c, err := Source{Cloud: "a", Region: "west"}.Load()
	if err != nil || c.auth.IdentityEndpoint != "http://west.example/v3" || c.auth.Username != "u" || c.auth.Password != "0123" {
		t.Fatalf("got %+v, %v", c.auth, err)
	}
}

func TestWhatIsNotSupportedIsNamed(t *testing.T) {
	for entry, says := range map[string]string{
		"profile: vendor, auth: {username: u}":             `profile "vendor"`,
		"auth_type: v3oidcpassword, auth: {" + login + "}": `"v3oidcpassword" is not supported`,
		"insecure: perhaps, auth: {" + login + "}":         "insecure",
	} {
		saveFiles(t, "clouds.yaml", "clouds: {a: {"+entry+"}}")
		if _, err := (Source{Cloud: "a"}).Load(); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", entry, err, says)
		}
	}
}

func TestSearchWithoutHome(t *testing.T) {
	saveFiles(t)
	account, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	want := ". " + filepath.Join(account.HomeDir, ".config/openstack") + " /etc/openstack /etc/xdg/openstack"
	if got := strings.Join(searchPath(), " "); got != want {
		t.Fatalf("the search is in %s, want %s", got, want)
	}
}

func TestRegionOfASecretBeatsTheEnvironment(t *testing.T) {
	t.Setenv("OS_REGION_NAME", "east")
	c, err := Source{Secret: volume.Secret{"OS_AUTH_URL": "http://id.example/v3", "OS_REGION_NAME": "west"}}.Load()
	if err != nil || c.endpoints.Region != "west" {
		t.Fatalf("got %q, %v", c.endpoints.Region, err)
	}
}
