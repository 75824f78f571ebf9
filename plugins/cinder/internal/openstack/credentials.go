package openstack

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"os"
	"regexp"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"go.yaml.in/yaml/v3"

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
}

// Load reads the credentials. It uses no network.
func (s Source) Load() (Credentials, error) {
	options, err := s.options()
	if err != nil {
		return Credentials{}, err
	}
	c, err := parse(options)
	if err != nil {
		return Credentials{}, volume.Errorf(volume.ErrInvalid, "cannot read the OpenStack credentials: %s", withoutValues(err))
	}
	if c.auth.IdentityEndpoint == "" {
		return Credentials{}, volume.Errorf(volume.ErrInvalid,
			"no OpenStack credentials with an auth URL: set cloud to an entry of clouds.yaml, or give OS_AUTH_URL and the other OS_* variables")
	}
	dropRedundant(&c.auth)
	return c, nil
}

func (s Source) options() ([]clouds.ParseOption, error) {
	lookup := os.Getenv
	if s.Secret != nil {
		lookup = func(name string) string { return strings.TrimRight(s.Secret[name], "\r\n") }
	}
	name := cmp.Or(s.Cloud, lookup("OS_CLOUD"))
	entry := cmp.Or(name, "variables")
	variables, err := yaml.Marshal(clouds.Clouds{Clouds: map[string]clouds.Cloud{entry: fromVariables(lookup)}})
	if err != nil {
		return nil, err
	}
	options := []clouds.ParseOption{clouds.WithCloudName(entry), clouds.WithCACertPath(s.CACert)}
	if s.Region != "" {
		options = append(options, clouds.WithRegion(s.Region))
	}
	if s.File != "" {
		options = append(options, clouds.WithLocations(s.File))
	}
	if name == "" {
		options = append(options, clouds.WithCloudsYAML(bytes.NewReader(variables)))
	} else if s.Secret != nil {
		options = append(options, clouds.WithSecureYAML(bytes.NewReader(variables)))
	}
	return options, nil
}

// fromVariables reads an openrc file's variables. Gophercloud's own reader
// does not know the user's and the project's domain, which all of them set.
func fromVariables(lookup func(string) string) clouds.Cloud {
	return clouds.Cloud{
		RegionName: lookup("OS_REGION_NAME"),
		Interface:  cmp.Or(lookup("OS_INTERFACE"), lookup("OS_ENDPOINT_TYPE")),
		CACertFile: lookup("OS_CACERT"),
		AuthInfo: &clouds.AuthInfo{
			AuthURL:                     lookup("OS_AUTH_URL"),
			Token:                       lookup("OS_TOKEN"),
			Username:                    lookup("OS_USERNAME"),
			UserID:                      lookup("OS_USER_ID"),
			Password:                    lookup("OS_PASSWORD"),
			ApplicationCredentialID:     lookup("OS_APPLICATION_CREDENTIAL_ID"),
			ApplicationCredentialName:   lookup("OS_APPLICATION_CREDENTIAL_NAME"),
			ApplicationCredentialSecret: lookup("OS_APPLICATION_CREDENTIAL_SECRET"),
			ProjectName:                 cmp.Or(lookup("OS_PROJECT_NAME"), lookup("OS_TENANT_NAME")),
			ProjectID:                   cmp.Or(lookup("OS_PROJECT_ID"), lookup("OS_TENANT_ID")),
			UserDomainName:              lookup("OS_USER_DOMAIN_NAME"),
			UserDomainID:                lookup("OS_USER_DOMAIN_ID"),
			ProjectDomainName:           lookup("OS_PROJECT_DOMAIN_NAME"),
			ProjectDomainID:             lookup("OS_PROJECT_DOMAIN_ID"),
			DomainName:                  lookup("OS_DOMAIN_NAME"),
			DomainID:                    lookup("OS_DOMAIN_ID"),
			TrustID:                     lookup("OS_TRUST_ID"),
		},
	}
}

func parse(options []clouds.ParseOption) (c Credentials, err error) {
	defer func() {
		if recover() != nil { // clouds.Parse follows a nil pointer for such an entry
			err = errors.New(`the cloud's entry in clouds.yaml has no "auth" section`)
		}
	}()
	c.auth, c.endpoints, c.tls, err = clouds.Parse(options...)
	return c, err
}

var yamlLine = regexp.MustCompile(`line \d+`)

// withoutValues keeps only the place of a YAML error, for its text quotes the file.
func withoutValues(err error) string {
	if !strings.HasPrefix(err.Error(), "yaml:") {
		return err.Error()
	}
	return "clouds.yaml or secure.yaml is malformed at " + cmp.Or(yamlLine.FindString(err.Error()), "an unknown line")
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
