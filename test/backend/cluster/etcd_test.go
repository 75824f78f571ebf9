//go:build backends && ceph

package cluster_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/test/internal/rig"
)

// selfSigned writes a certificate for 127.0.0.1 that is its own authority.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = rand.Text()
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", private)
}

// awaitRefusal repeats ls until it fails with the given reason. On a busy
// machine a short timeout can come first.
func (n *node) awaitRefusal(reason string) (message string) {
	n.t.Helper()
	eventually(n.t, "ls fails with "+reason, func() bool {
		result := n.Try("ls")
		if result.Status == 0 {
			n.t.Fatalf("ls succeeded, and should fail with %q", reason)
		} else if result.Stderr != message {
			n.t.Log(result.Stderr)
		}
		message = result.Stderr
		return strings.Contains(message, reason)
	})
	return message
}

func TestTLSAndClientCertificates(t *testing.T) {
	inTurn(t)
	serverCert, serverKey := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	etcd := rig.StartEtcd(t, rig.EtcdConfig{CertFile: serverCert, KeyFile: serverKey, CAFile: clientCert})
	n := newNode(t, "a", onLoop)
	identity := fmt.Sprintf(", certFile: %s, keyFile: %s", clientCert, clientKey)

	n.useEtcd(etcd.URL, patient+", caFile: "+serverCert+identity)
	n.do("create db --size 16Mi")
	n.useEtcd(etcd.URL, hasty+", caFile: "+clientCert+identity)
	n.awaitRefusal("certificate signed by unknown authority")
	n.useEtcd(etcd.URL, hasty+", caFile: "+serverCert)
	n.awaitRefusal("certificate")
}

func TestPasswordSignIn(t *testing.T) {
	inTurn(t)
	const password, next, wrong = "first-password", "second-password", "wrong-password"
	etcd := rig.StartEtcd(t, rig.EtcdConfig{})
	ctx, admin := t.Context(), dialEtcd(t, clientv3.Config{Endpoints: []string{etcd.URL}})
	must := func(_ any, err error) { t.Helper(); check(t, err) }
	for user, password := range map[string]string{"root": "root", "berth": password} {
		must(admin.UserAdd(ctx, user, password))
		must(admin.RoleAdd(ctx, user))
		must(admin.UserGrantRole(ctx, user, user))
	}
	must(admin.RoleGrantPermission(ctx, "berth", "/berth/", clientv3.GetPrefixRangeEnd("/berth/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(admin.AuthEnable(ctx))

	const signIn = patient + ", user: berth, secret: etcd"
	n := newNode(t, "a", onLoop)
	n.useEtcd(etcd.URL, patient)
	n.refuse("ls", "refuses this node")
	n.useEtcd(etcd.URL, signIn)
	n.refuse("ls", "cannot sign in to etcd", "etcd")
	n.Write("secrets/etcd/password", wrong)
	said := n.awaitRefusal("refuses this node")
	n.Write("secrets/etcd/password", password)
	n.useEtcd(etcd.URL, signIn+", prefix: /other")
	n.refuse("ls", "refuses this node", "/other/")

	n.useEtcd(etcd.URL, signIn)
	n.agent = n.StartAgent("-v=9")
	n.do("create db --size 16Mi")
	// A restart of etcd voids every token that it does not replay from its log.
	restart := func() {
		admin = dialEtcd(t, clientv3.Config{Endpoints: []string{etcd.URL}, Username: "root", Password: "root"})
		must(admin.Defragment(ctx, etcd.URL)) // which leaves nothing to replay
		check(t, admin.Close())
		etcd.Kill()
		etcd.Start()
	}
	restart()
	n.do("mount db --workload w")
	admin = dialEtcd(t, clientv3.Config{Endpoints: []string{etcd.URL}, Username: "root", Password: "root"})
	must(admin.UserChangePassword(ctx, "berth", next))
	n.Write("secrets/etcd/password", next)
	restart()
	n.do("unmount db --workload w --wait")
	n.do("delete db")

	state, err := os.ReadFile(filepath.Join(n.Root, "state.db"))
	check(t, err)
	for _, secret := range []string{password, next, wrong} {
		if strings.Contains(said+n.agent.Log()+string(state), secret) {
			t.Errorf("%q is in an error, the log or the state file", secret)
		}
	}
}

func TestOneEndpointIsEnough(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onLoop, patient)
	first, second := f.a.link, f.b.link
	f.a.Configure(fmt.Sprintf("%scluster: {etcd: {endpoints: [%q, %q], %s}}", f.a.alone, first.url, second.url, patient))
	first.set(broken)
	f.startAgents(f.a)
	f.a.do("create db --size 16Mi")
	first.set(open)
	second.set(broken)
	f.a.insist("mount db --workload w")
	f.awaitHolders("db", "a w@a")
}

func TestPrefixesKeepClustersApart(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onLoop, patient+", prefix: /one")
	f.c.useEtcd(f.c.link.url, patient+", prefix: /one-more")
	f.a.do("create db --size 16Mi")
	f.c.do("create db --size 32Mi")
	path := f.a.do("mount db --workload w")
	if here, there := f.b.record("db"), f.c.record("db"); here.Size != 16<<20 || there.Size != 32<<20 {
		t.Fatalf("the sizes are %d and %d", here.Size, there.Size)
	}
	keys, err := dialEtcd(t, clientv3.Config{Endpoints: []string{f.etcd.URL}}).Get(t.Context(), "", clientv3.WithPrefix())
	check(t, err)
	for _, item := range keys.Kvs {
		if key := string(item.Key); !strings.HasPrefix(key, "/one/") && !strings.HasPrefix(key, "/one-more/") && key != "/berth/format" && key != "/berth/commits/last" { // the witness's
			t.Errorf("the key %s is outside the prefixes", key)
		}
	}

	// A catalog that is empty or another cluster's does not mean "deleted".
	for _, prefix := range []string{"/one-more", "/empty"} {
		f.a.useEtcd(f.a.link.url, patient+", prefix: "+prefix)
		f.a.refuse("ls", "does not hold the catalog that this node joined")
		f.a.Try("recover")
		check(t, writeSynced(path, "still mounted"))
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	inTurn(t)
	f := newFleet(t, onLoop, patient)
	f.a.do("create db --size 16Mi")
	path := f.a.do("mount db --workload w")
	client := dialEtcd(t, clientv3.Config{Endpoints: []string{f.etcd.URL}})
	stored, err := client.Get(t.Context(), "/berth/format")
	check(t, err)
	_, body, _ := strings.Cut(string(stored.Kvs[0].Value), " ")
	body = strings.Replace(body, `"version":1`, `"version":99`, 1)
	put, err := client.Put(t.Context(), "/berth/format", fmt.Sprintf("%08x %s", crc32.Checksum([]byte("format"+body), crc32.MakeTable(crc32.Castagnoli)), body))
	check(t, err)

	for _, command := range []string{"ls", "create new --size 16Mi", "delete db", "cluster join"} {
		f.b.refuse(command, "has format 99", "use the newer Berth")
	}
	f.a.Try("recover")
	check(t, writeSynced(path, "still mounted"))
	after, err := client.Get(t.Context(), "/berth/format")
	check(t, err)
	if after.Header.Revision != put.Header.Revision {
		t.Fatal("an older Berth wrote to the catalog")
	}
}
