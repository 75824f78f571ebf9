package openstack

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/berth-volumes/berth/pkg/volume"
)

// service is one of the cloud's APIs.
type service struct {
	name string
	// types are its names in the catalog, and version is the microversion header.
	types   []string
	version string
}

var (
	keystone = service{name: "Keystone"}
	// 3.54 brings the mode of an attachment, and 2.60 multiattach.
	cinder = service{"Cinder", []string{"volumev3", "block-storage"}, "volume 3.54"}
	nova   = service{"Nova", []string{"compute"}, "compute 2.60"}
)

// session is one token, with the catalog that came with it.
type session struct {
	Credentials
	provider *gophercloud.ProviderClient
	catalog  []tokens.CatalogEntry
}

// currentSession signs in if there is no token yet, or if the token is stale's.
// The credentials are read anew each time, so that they can be rotated.
func (c *Client) currentSession(ctx context.Context, stale *session) (*session, error) {
	select {
	case c.signingIn <- struct{}{}:
		defer func() { <-c.signingIn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s := c.session.Load(); s != nil && s != stale {
		return s, nil
	}
	c.Close()
	credentials, err := c.config.Credentials(ctx)
	if err != nil {
		return nil, err
	}
	done := c.observe("keystone.SignIn")
	s, err := c.signIn(ctx, credentials)
	done(err)
	c.session.Store(s)
	return s, err
}

func (c *Client) signIn(ctx context.Context, credentials Credentials) (*session, error) {
	provider, err := openstack.NewClient(credentials.auth.IdentityEndpoint)
	if err != nil || !strings.HasPrefix(provider.IdentityEndpoint, "http") {
		return nil, volume.Errorf(volume.ErrInvalid, "the OpenStack auth URL is not an http or https URL: correct auth_url or OS_AUTH_URL")
	}
	provider.UserAgent.Prepend("berth")
	provider.HTTPClient = http.Client{
		Timeout: c.config.Timeout,
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig:     credentials.tls,
			MaxIdleConnsPerHost: 16,
			IdleConnTimeout:     idleTimeout,
		},
	}
	s := &session{Credentials: credentials, provider: provider}
	if err := s.authenticate(ctx); err != nil {
		provider.HTTPClient.CloseIdleConnections()
		return nil, err
	}
	return s, nil
}

func (s *session) authenticate(ctx context.Context) error {
	if err := openstack.AuthenticateV3(ctx, s.provider, &s.auth, gophercloud.EndpointOpts{}); err != nil {
		var failed *requestError
		if errors.As(s.explain(keystone, err), &failed) && failed.status == 0 && !failed.network {
			return volume.Errorf(volume.ErrInvalid, "cannot sign in to OpenStack: %s: check the credentials and the auth URL", s.scrub(err.Error()))
		}
		return failed
	}
	result, ok := s.provider.GetAuthResult().(interface {
		ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
	})
	if !ok {
		return volume.Errorf(volume.ErrUnsupported, "Keystone gave no service catalog")
	}
	catalog, err := result.ExtractServiceCatalog()
	if err != nil {
		return s.explain(keystone, err)
	}
	s.catalog = catalog.Entries
	return nil
}

// endpoint returns the service's URL, with a final slash. It never picks a
// region by chance.
func (s *session) endpoint(of service) (string, error) {
	var url string
	var all, matching []string
	for _, entry := range s.catalog {
		for _, endpoint := range entry.Endpoints {
			if !slices.Contains(of.types, entry.Type) || endpoint.Interface != string(s.endpoints.Availability) {
				continue
			}
			region := cmp.Or(endpoint.RegionID, endpoint.Region)
			all = append(all, region)
			if s.endpoints.Region == "" || s.endpoints.Region == region {
				url, matching = cmp.Or(url, endpoint.URL), append(matching, region)
			}
		}
	}
	slices.Sort(all)
	regions := strings.Join(slices.Compact(all), ", ")
	switch {
	case len(all) == 0:
		return "", volume.Errorf(volume.ErrInvalid, "the cloud lists no %s endpoint for %s: check the interface, and that the credentials name a project", s.endpoints.Availability, of.name)
	case len(matching) == 0:
		return "", volume.Errorf(volume.ErrInvalid, "the cloud has no %s in region %q: set region to one of %s", of.name, s.endpoints.Region, regions)
	case len(slices.Compact(matching)) > 1:
		return "", volume.Errorf(volume.ErrInvalid, "the cloud has %s in several regions: set region to one of %s", of.name, regions)
	}
	return gophercloud.NormalizeURL(url), nil
}

// scrub makes another program's text one short line without this session's secrets.
func (s *session) scrub(text string) string {
	for _, secret := range []string{s.provider.Token(), s.auth.TokenID, s.auth.Password, s.auth.ApplicationCredentialSecret} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > maxMessage {
		text = strings.ToValidUTF8(text[:maxMessage], "") + "..."
	}
	return strings.TrimSuffix(text, ".")
}
