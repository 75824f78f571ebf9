package openstack

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/berth-volumes/berth/pkg/volume"
)

// session is one token, with the catalog that came with it.
type session struct {
	Credentials
	provider *gophercloud.ProviderClient
	catalog  []tokens.CatalogEntry
	// project is the id of the token's project, if it has one.
	project string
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
		ExtractProject() (*tokens.Project, error)
	})
	if !ok {
		return volume.Errorf(volume.ErrUnsupported, "Keystone gave no service catalog")
	}
	catalog, err := result.ExtractServiceCatalog()
	if err != nil {
		return s.explain(keystone, err)
	}
	s.catalog = catalog.Entries
	if project, err := result.ExtractProject(); err == nil && project != nil {
		s.project = project.ID
	}
	return nil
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
