package agent

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const token = "made-up-token-0123456789"

// certify writes NAME.crt and NAME.key, a certificate that is its own authority.
func certify(t *testing.T, n *berthcmd.Node, name string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	berthcmd.Check(t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = name
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	berthcmd.Check(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	berthcmd.Check(t, err)
	pair, err := tls.LoadX509KeyPair(
		n.Write(name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		n.Write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))))
	berthcmd.Check(t, err)
	return pair
}

// startTCP starts an agent on a free loopback port, and returns its URL and how to trust it.
func startTCP(t *testing.T, n *berthcmd.Node, proof string) (*berthcmd.Agent, string, *tls.Config) {
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(certify(t, n, "agent").Leaf)
	n.Configure("serve: {tcp: {address: '127.0.0.1:0', cert: agent.crt, key: agent.key, " + proof + "}}")
	agent := n.StartAgent()
	return agent, "https://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(agent.Log()), trust
}

// get returns the status, or 0 if there was no reply. Header is "Name: value".
func get(t *testing.T, transport http.RoundTripper, url, header string) int {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	berthcmd.Check(t, err)
	if name, value, ok := strings.Cut(header, ": "); ok {
		request.Header.Set(name, value)
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body) // so that the connection is used again
	return reply.StatusCode
}

func TestOnlyRootIsServedByDefault(t *testing.T) {
	n := newNode(t, "serve: {docker: $DIR/docker.sock}")
	agent := n.StartAgent()
	wantMode := func(path string, mode os.FileMode, gid uint32) {
		t.Helper()
		info, err := os.Stat(path)
		berthcmd.Check(t, err)
		if stat := info.Sys().(*syscall.Stat_t); info.Mode().Perm() != mode || stat.Uid != 0 || stat.Gid != gid {
			t.Errorf("%s is %v %d:%d", path, info.Mode(), stat.Uid, stat.Gid)
		}
	}
	wantMode(n.Socket(), 0o600, 0)
	wantMode(n.Dir+"/docker.sock", 0o600, 0)
	if listeners := strings.Count(agent.Log(), "] listening"); listeners != 2 {
		t.Errorf("the agent has %d listeners", listeners)
	}

	n.Configure("serve: {group: 4242}")
	agent.Reload()
	wantMode(n.Socket(), 0o660, 4242)
	n.Configure("")
	agent.Reload()
	wantMode(n.Socket(), 0o600, 4242)
}

func TestUnsafeTCPIsRefused(t *testing.T) {
	n := newNode(t, "")
	certify(t, n, "agent")
	n.Write("short", "abc\n")
	for settings, want := range map[string]string{
		"tokenFile: short":                                     "needs TLS",
		"cert: agent.crt, key: agent.key":                      "would let anyone in",
		"cert: agent.crt, key: agent.key, tokenFile: short":    "at least 16 characters",
		"cert: agent.crt, key: agent.key, clientCA: short":     "holds no PEM certificate",
		"cert: agent.crt, key: agent.key, tokenFile: " + token: "must name a file",
	} {
		n.Configure("serve: {tcp: {address: '127.0.0.1:0', " + settings + "}}")
		if result := n.Try("agent"); result.Status != 1 || !strings.Contains(result.Stderr, want) || strings.Contains(result.Stderr, token) {
			t.Errorf("%s gave %+v, want %q", settings, result, want)
		}
	}
}

func TestToken(t *testing.T) {
	n := newNode(t, "")
	n.Write("token", token+"\r\n")
	agent, url, trust := startTCP(t, n, "tokenFile: token")
	transport := &http.Transport{TLSClientConfig: trust}
	for header, want := range map[string]int{
		"":                               http.StatusUnauthorized,
		"Authorization: Bearer wrong":    http.StatusUnauthorized,
		"Authorization: Basic " + token:  http.StatusUnauthorized,
		"X-Nomad-Token: " + token[1:]:    http.StatusUnauthorized,
		"Authorization: Bearer " + token: http.StatusOK,
		"X-Nomad-Token: " + token:        http.StatusOK,
	} {
		for _, path := range []string{"/api/v1/openapi.yaml", "/v1/volumes?type=csi", "/metrics", "/healthz"} {
			if got := get(t, transport, url+path, header); got != want {
				t.Errorf("%s with %q gave %d, want %d", path, header, got, want)
			}
		}
	}
	c, err := client.Open(t.Context(), client.Config{Address: url, Token: token, TLS: trust})
	berthcmd.Check(t, err)
	berthcmd.Check(t, c.Close())
	if got := get(t, transport, strings.Replace(url, "https", "http", 1)+"/healthz", "X-Nomad-Token: "+token); got == http.StatusOK {
		t.Error("plain HTTP was served")
	}

	n.Write("token", "new-"+token)
	agent.Reload()
	if old, fresh := get(t, transport, url+"/healthz", "X-Nomad-Token: "+token), get(t, transport, url+"/healthz", "X-Nomad-Token: new-"+token); old != http.StatusUnauthorized || fresh != http.StatusOK {
		t.Errorf("after a reload the old token gives %d and the new one %d", old, fresh)
	}
	if strings.Contains(agent.Log(), token[1:]) {
		t.Error("the token is in the log")
	}
}

func TestClientCertificate(t *testing.T) {
	n := newNode(t, "")
	friend, stranger := certify(t, n, "friend"), certify(t, n, "stranger")
	agent, url, trust := startTCP(t, n, "clientCA: friend.crt")
	with := func(certificate tls.Certificate) *http.Transport {
		config := trust.Clone()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		return &http.Transport{TLSClientConfig: config}
	}
	connected := with(friend)
	if got := [3]int{get(t, connected, url+"/healthz", ""), get(t, with(stranger), url+"/healthz", ""), get(t, with(tls.Certificate{}), url+"/healthz", "")}; got != [3]int{http.StatusOK, 0, 0} {
		t.Errorf("the right, a wrong and no certificate gave %v", got)
	}
	reply, err := (&http.Client{Transport: connected}).Post(url+"/api/v1/Delete", "", strings.NewReader(`{"volume": "db"}`))
	berthcmd.Check(t, err)
	berthcmd.Check(t, reply.Body.Close())
	berthcmd.WantText(t, n.Run("events", "db"), "certificate friend")
	successor := certify(t, n, "friend")
	agent.Reload()
	if old, fresh := get(t, connected, url+"/healthz", ""), get(t, with(successor), url+"/healthz", ""); old == http.StatusOK || fresh != http.StatusOK {
		t.Errorf("after a reload the old certificate gives %d and the new one %d", old, fresh)
	}
}

func TestSlowClientsAreRefusedButSlowCallsAreNot(t *testing.T) {
	n, backend, _ := newCSINode(t)
	n.StartAgent()
	backend.Inject(csistate.Fault{Method: "CreateVolume", Action: csistate.Hang})
	slowCall := n.Command("create", "db", "--plugin", "nas", "--size", "16Mi")
	berthcmd.Check(t, slowCall.Start())
	testenv.Eventually(t, "the call reaches the driver", func() bool { return slices.Contains(backend.Calls(), "CreateVolume") })

	const start = "POST /api/v1/List HTTP/1.1\r\nHost: berth\r\n"
	clients := map[net.Conn]string{}
	for sent, want := range map[string]string{"": "", start: "", start + "Content-Length: 100\r\n\r\n{": "HTTP/1.1 408"} {
		conn, err := net.Dial("unix", n.Socket())
		berthcmd.Check(t, err)
		defer conn.Close()
		_, err = fmt.Fprint(conn, sent)
		berthcmd.Check(t, errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))))
		clients[conn] = want
	}
	n.Run("ls")
	for conn, want := range clients {
		if reply, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(reply), want) {
			t.Errorf("a slow client got %q and %v, want %q and the end", reply, err, want)
		}
	}
	backend.Heal()
	berthcmd.Check(t, slowCall.Wait())
}

func TestRemovedSocketsAreMadeAgain(t *testing.T) {
	n := newNode(t, "serve: {group: '4321', docker: $DIR/run/docker.sock}")
	agent := n.StartAgent()
	docker := n.Dir + "/run/docker.sock"
	answers := func() bool {
		for _, path := range []string{n.Socket(), docker} {
			conn, err := net.Dial("unix", path)
			if err != nil {
				return false
			}
			_ = conn.Close()
		}
		return true
	}
	for _, remove := range []func(string) error{os.Remove, os.Remove, func(path string) error { return os.Rename(path, path+".old") }} {
		berthcmd.Check(t, errors.Join(remove(n.Socket()), remove(docker)))
		testenv.Eventually(t, "both sockets answer", answers)
		n.Run("ls")
	}
	info, err := os.Stat(n.Socket())
	berthcmd.Check(t, err)
	if gid := info.Sys().(*syscall.Stat_t).Gid; gid != 4321 || info.Mode().Perm() != 0o660 {
		t.Errorf("the new socket has group %d and mode %v", gid, info.Mode())
	}

	// A file that has taken the socket's place is left alone, also at the end.
	berthcmd.Check(t, os.Rename(n.Write("other", "kept"), docker))
	agent.AwaitLog("is not a socket")
	if status, text := berthcmd.Request(t, n.Socket(), http.MethodGet, "/healthz", ""); status != http.StatusServiceUnavailable || !strings.Contains(text, docker) {
		t.Errorf("/healthz says %d %s", status, text)
	}
	agent.Stop()
	if text, err := os.ReadFile(docker); string(text) != "kept" {
		t.Errorf("the file holds %q: %v", text, err)
	}
	if _, err := os.Lstat(n.Socket()); !os.IsNotExist(err) {
		t.Errorf("the agent left its socket: %v", err)
	}
}
