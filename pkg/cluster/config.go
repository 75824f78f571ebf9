// Package cluster keeps the catalog of several nodes in etcd. Give the result of
// [New] to each node's manager as its Config.Cluster.
package cluster

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Config says how to reach etcd. Only Endpoints is required.
type Config struct {
	// Endpoints are the members' client URLs, all http or all https.
	Endpoints []string `yaml:"endpoints"`
	// Prefix starts every key, so that clusters can share an etcd. It defaults
	// to "/berth/".
	Prefix string `yaml:"prefix"`
	// CAFile replaces the system's authorities. CertFile and KeyFile are this
	// node's client certificate. All are PEM files.
	CAFile   string `yaml:"caFile"`
	CertFile string `yaml:"certFile"`
	KeyFile  string `yaml:"keyFile"`
	// User signs in with the entry "password" of the secret named Secret.
	User    string                `yaml:"user"`
	Secret  string                `yaml:"secret"`
	Secrets volume.SecretResolver `yaml:"-"`
	// Timeout bounds each request. It defaults to 3 seconds, and should be three
	// times etcd's election timeout, so that a request outlasts the loss of a leader.
	Timeout time.Duration `yaml:"timeout"`
	// Lease is how long a silent agent still counts as alive. It defaults to 10
	// seconds. Its end never moves a volume.
	Lease time.Duration `yaml:"lease"`
}

func invalid(format string, args ...any) error {
	return volume.Errorf(volume.ErrInvalid, "etcd: "+format, args...)
}

// complete fills in the defaults, and reports whether the endpoints use TLS.
func (c *Config) complete() (secure bool, err error) {
	c.Prefix = strings.TrimSuffix(cmp.Or(c.Prefix, "/berth"), "/") + "/"
	c.Timeout, c.Lease = cmp.Or(c.Timeout, 3*time.Second), cmp.Or(c.Lease, 10*time.Second)
	if len(c.Endpoints) == 0 {
		return false, invalid("give at least one endpoint, such as https://etcd.example:2379")
	}
	for i, endpoint := range c.Endpoints {
		u, err := url.Parse(endpoint)
		if err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
			return false, invalid("endpoint %d is not of the form https://HOST:PORT or http://HOST:PORT", i+1)
		}
		if i > 0 && secure != (u.Scheme == "https") {
			return false, invalid("the endpoints mix http and https: use one of the two")
		}
		secure = u.Scheme == "https"
	}
	switch {
	case !secure && c.CAFile+c.CertFile+c.KeyFile != "":
		return false, invalid("certificates are given, but the endpoints are http: use https")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return false, invalid("give certFile and keyFile together")
	case (c.User == "") != (c.Secret == "") || c.Secret != "" && c.Secrets == nil:
		return false, invalid("give user and secret together, with a secret store")
	case c.Timeout < time.Millisecond || c.Lease < time.Second:
		return false, invalid("timeout and lease are durations such as 3s, and lease is at least 1s")
	}
	return secure, nil
}

func (c *Config) loadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, invalid("caFile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, invalid("caFile %s holds no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile != "" {
		// It is read for each connection, so that it can be renewed in place.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
			return &pair, err
		}
		if _, err := config.GetClientCertificate(nil); err != nil {
			return nil, invalid("certFile and keyFile: %w", err)
		}
	}
	return config, nil
}
