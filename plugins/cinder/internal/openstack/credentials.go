package openstack

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"gopkg.in/yaml.v2"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Source says where credentials come from. Every field may be empty.
type Source struct {
	// Cloud is an entry of File, or of the clouds.yaml in the usual places.
	Cloud string
	File  string
	// Secret holds OS_* variables, which stand in for the environment's. With
	// Cloud they complete its entry, as a secure.yaml would.
	Secret volume.Secret
	Region string
	CACert string
}

// Credentials are what it takes to sign in and to find the services.
type Credentials struct {
	auth      gophercloud.AuthOptions
	endpoints gophercloud.EndpointOpts
	tls       *tls.Config
	// settings have what Gophercloud's reader has no place for.
	settings settings
}

// Load reads the credentials. It uses no network.
func (s Source) Load() (c Credentials, err error) {
	if c.settings, err = s.read(); err == nil {
		err = s.parse(&c)
	}
	if err != nil {
		return Credentials{}, volume.Errorf(volume.ErrInvalid, "cannot read the OpenStack credentials: %s", err.Error())
	}
	dropRedundant(&c.auth)
	return c, nil
}

// read merges the places that settings come from.
func (s Source) read() (settings, error) {
	variables := s.variables()
	name, region := cmp.Or(s.Cloud, variables["cloud"]), cmp.Or(s.Region, variables["region_name"], os.Getenv("OS_REGION_NAME"))
	delete(variables, "profile") // "cloud" is the older name of this, but OS_CLOUD names an entry.
	if name == "" && (s.File == "" || variables["auth_url"] != "") {
		if variables["auth_url"] == "" {
			return nil, errors.New("there are none with an auth URL: set cloud to an entry of clouds.yaml, or give OS_AUTH_URL and the other OS_* variables")
		}
		return entry{settings: variables}.in(region), nil
	}
	var secret *entry
	if s.Secret != nil {
		secret = &entry{settings: variables}
	}
	found, err := readEntry(s.File, name, secret)
	if err != nil {
		return nil, err
	}
	chosen := found.in(region)
	switch {
	case chosen["auth_url"] != "":
		return chosen, nil
	case chosen["profile"] != "":
		return nil, fmt.Errorf("the entry leaves its auth URL to the profile %q, and only profiles in clouds-public.yaml are supported: give auth_url in the entry", chosen["profile"])
	case len(found.regions) > 0:
		return nil, fmt.Errorf("the entry has no auth URL for region %q: give auth_url, or choose another of its regions", chosen["region_name"])
	}
	return nil, errors.New(`the entry has no "auth" section with an auth URL: give auth_url there`)
}

// variables returns the settings that the OS_* variables give.
func (s Source) variables() settings {
	given := map[string]string{}
	for name, value := range s.Secret {
		given[name] = strings.TrimRight(value, "\r\n")
	}
	if s.Secret == nil {
		for _, variable := range os.Environ() {
			name, value, _ := strings.Cut(variable, "=")
			given[name] = value
		}
	}
	if given["OS_INTERFACE"] != "" {
		delete(given, "OS_ENDPOINT_TYPE")
	}
	named := section{}
	for name, value := range given {
		if key, ok := strings.CutPrefix(name, "OS_"); ok {
			named[strings.ToLower(key)] = text(value)
		}
	}
	return named.settings()
}

// The values of auth_type that sign in at Keystone with one request.
var (
	tokenTypes = []string{"token", "v2token", "v3token"}
	otherTypes = []string{"", "password", "v2password", "v3password", "v3applicationcredential"}
)

// parse has Gophercloud's reader make the scope and the TLS configuration, from
// an entry in the one spelling that it knows.
func (s Source) parse(c *Credentials) error {
	set := maps.Clone(c.settings)
	if kind := set["auth_type"]; slices.Contains(tokenTypes, kind) && set["token"] != "" {
		set["username"], set["user_id"], set["password"] = "", "", ""
	} else if !slices.Contains(tokenTypes, kind) && !slices.Contains(otherTypes, kind) {
		return fmt.Errorf("auth_type %q is not supported: use a password, a token or an application credential", kind)
	}
	for _, owner := range []string{"user_", "project_"} {
		if cmp.Or(set[owner+"domain_id"], set[owner+"domain_name"], set["domain_id"], set["domain_name"]) == "" {
			set[owner+"domain_id"], set[owner+"domain_name"] = set["default_domain_id"], set["default_domain_name"]
		}
	}
	verify, isFlag := parseFlag(cmp.Or(set["verify"], "true"))
	if !isFlag { // It is the path of a CA's certificate.
		verify, set["cacert"] = true, cmp.Or(set["cacert"], set["verify"])
	}
	insecure, isFlag := parseFlag(cmp.Or(set["insecure"], "false"))
	if !isFlag {
		return errors.New("insecure is neither true nor false")
	}
	file, err := yaml.Marshal(clouds.Clouds{Clouds: map[string]clouds.Cloud{"berth": {
		AuthInfo:       set.authInfo(),
		RegionName:     set["region_name"],
		Interface:      first(set["interface"]),
		Verify:         new(verify && !insecure),
		CACertFile:     expandHome(set["cacert"]),
		ClientCertFile: expandHome(set["cert"]),
		ClientKeyFile:  expandHome(cmp.Or(set["key"], set["cert"])),
	}}})
	if err != nil {
		return err
	}
	c.auth, c.endpoints, c.tls, err = clouds.Parse(clouds.WithCloudsYAML(bytes.NewReader(file)), clouds.WithCloudName("berth"),
		clouds.WithRegion(set["region_name"]), clouds.WithCACertPath(expandHome(s.CACert)))
	return err
}

func (s settings) authInfo() *clouds.AuthInfo {
	return &clouds.AuthInfo{
		AuthURL:                     s.expand(s["auth_url"]),
		Token:                       s["token"],
		Username:                    s["username"],
		UserID:                      s["user_id"],
		Password:                    s["password"],
		ApplicationCredentialID:     s["application_credential_id"],
		ApplicationCredentialName:   s["application_credential_name"],
		ApplicationCredentialSecret: s["application_credential_secret"],
		ProjectName:                 s["project_name"],
		ProjectID:                   s["project_id"],
		UserDomainName:              s["user_domain_name"],
		UserDomainID:                s["user_domain_id"],
		ProjectDomainName:           s["project_domain_name"],
		ProjectDomainID:             s["project_domain_id"],
		DomainName:                  s["domain_name"],
		DomainID:                    s["domain_id"],
		TrustID:                     s["trust_id"],
	}
}

// parseFlag reads a boolean as YAML spells it.
func parseFlag(word string) (value, ok bool) {
	word = strings.ToLower(strings.TrimSpace(word))
	value = slices.Contains([]string{"true", "yes", "y", "on", "1"}, word)
	return value, value || slices.Contains([]string{"false", "no", "n", "off", "0"}, word)
}

// dropRedundant settles what OpenStack's own client accepts and Gophercloud
// refuses: both a name and an id, or a name with no domain.
func dropRedundant(auth *gophercloud.AuthOptions) {
	oneDomain := func(id, name *string) {
		if *id != "" {
			*name = ""
		} else if *name == "" {
			*id = "default"
		}
	}
	if auth.ApplicationCredentialSecret != "" { // it carries its own scope
		auth.Password, auth.TenantID, auth.TenantName, auth.Scope = "", "", "", &gophercloud.AuthScope{}
	}
	if auth.UserID != "" || auth.Username == "" {
		auth.Username, auth.DomainID, auth.DomainName = "", "", ""
	} else {
		oneDomain(&auth.DomainID, &auth.DomainName)
	}
	if auth.Scope != nil && auth.Scope.ProjectName != "" {
		oneDomain(&auth.Scope.DomainID, &auth.Scope.DomainName)
	}
}
