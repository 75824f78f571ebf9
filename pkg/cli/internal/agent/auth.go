package agent

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"unicode"
)

const minTokenLength = 16

// credentials are the contents of the files that a [TCP] names.
type credentials struct {
	tls *tls.Config
	// token is the token's digest, or nil if none is needed.
	token []byte
}

func loadCredentials(tcp TCP) (*credentials, error) {
	pair, err := tls.LoadX509KeyPair(tcp.Cert, tcp.Key)
	if err != nil {
		return nil, fmt.Errorf("serve.tcp: cert %s and key %s: %w", tcp.Cert, tcp.Key, err)
	}
	c := &credentials{tls: &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}}
	if tcp.ClientCA != "" {
		pem, err := os.ReadFile(tcp.ClientCA)
		if err != nil {
			return nil, fmt.Errorf("serve.tcp.clientCA: %w", err)
		}
		c.tls.ClientAuth, c.tls.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !c.tls.ClientCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("serve.tcp.clientCA: %s holds no PEM certificate", tcp.ClientCA)
		}
	}
	if tcp.TokenFile != "" {
		text, err := os.ReadFile(tcp.TokenFile)
		if err != nil {
			// The path is left out: it may be the token, given in its place.
			return nil, fmt.Errorf("serve.tcp.tokenFile must name a file that holds the token: %w", errors.Unwrap(err))
		}
		token := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
		if len(token) < minTokenLength || strings.ContainsFunc(token, unicode.IsControl) {
			return nil, fmt.Errorf("serve.tcp.tokenFile: %s must hold one line of at least %d characters: make one with openssl rand -hex 32", tcp.TokenFile, minTokenLength)
		}
		c.token = digest(token)
	}
	return c, nil
}

func digest(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// admits is asked for each request, so that a reload also shuts out clients
// that are already connected.
func (c *credentials) admits(r *http.Request) bool {
	return c.admitsCertificate(r.TLS.PeerCertificates) && c.admitsToken(r.Header)
}

func (c *credentials) admitsCertificate(chain []*x509.Certificate) bool {
	if c.tls.ClientCAs == nil {
		return true
	}
	if len(chain) == 0 {
		return false
	}
	options := x509.VerifyOptions{Roots: c.tls.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}

func (c *credentials) admitsToken(header http.Header) bool {
	token := header.Get("X-Nomad-Token")
	if scheme, bearer, _ := strings.Cut(header.Get("Authorization"), " "); token == "" && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(bearer)
	}
	return c.token == nil || subtle.ConstantTimeCompare(digest(token), c.token) == 1
}

// guard passes on only the requests that the current credentials admit.
func guard(current func() *credentials, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if current().admits(r) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.Header().Set("Connection", "close")
		http.Error(w, "the token or client certificate is missing or wrong: send the token as Authorization: Bearer, or as X-Nomad-Token", http.StatusUnauthorized)
	})
}
