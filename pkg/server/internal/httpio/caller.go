package httpio

import (
	"cmp"
	"net"
	"net/http"
	"strings"

	"github.com/berth-volumes/berth/pkg/internal/unixsock"
)

// Caller names who sent a request: by certificate, else by user, else by address.
func Caller(r *http.Request) string {
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		leaf := r.TLS.VerifiedChains[0][0]
		return "certificate " + cmp.Or(leaf.Subject.CommonName, strings.Join(leaf.DNSNames, ","), leaf.SerialNumber.String())
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return cmp.Or(unixsock.Peer(r.Context()), host)
}
