package rig

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Etcd is a running member of etcd. It ends with the test.
type Etcd struct {
	// Address is the HOST:PORT for clients, and URL its endpoint.
	Address, URL string

	t     testing.TB
	peer  string
	dir   string
	flags []string
	cmd   *exec.Cmd
	ended <-chan struct{}
}

// EtcdConfig is the argument of [StartEtcd].
type EtcdConfig struct {
	// CertFile and KeyFile turn on TLS. CAFile makes it require client certificates.
	CertFile, KeyFile, CAFile string
}

// etcdCount gives each etcd two ports of its own, below those that the kernel hands out.
var etcdCount atomic.Int32

// StartEtcd starts an etcd on loopback, with its data in memory.
func StartEtcd(t testing.TB, config EtcdConfig) *Etcd {
	t.Helper()
	e := newEtcd(t, config)
	e.flags = append(e.flags, "--heartbeat-interval=20", "--election-timeout=200")
	e.Start()
	return e
}

// StartEtcdCluster starts three members with etcd's default timing. Given the
// address where a member listens to its peers, route returns the URL that they use.
func StartEtcdCluster(t testing.TB, route func(member int, address string) string) (members []*Etcd) {
	t.Helper()
	var peers []string
	for i := range 3 {
		e := newEtcd(t, EtcdConfig{})
		name, url := fmt.Sprint("member-", i), route(i, e.peer)
		e.flags = append(e.flags, "--name", name, "--initial-advertise-peer-urls", url)
		members, peers = append(members, e), append(peers, name+"="+url)
	}
	for _, e := range members {
		e.flags = append(e.flags, "--initial-cluster", strings.Join(peers, ","))
		e.Start()
	}
	return members
}

func newEtcd(t testing.TB, config EtcdConfig) *Etcd {
	t.Helper()
	testenv.RequireTools(t, "etcd")
	e := &Etcd{t: t, dir: MemoryDir(t)}
	if err := requirePrivateNetwork(); err != nil {
		t.Fatal(err)
	}
	port := 23000 + 2*etcdCount.Add(1)
	e.Address, e.peer = fmt.Sprint("127.0.0.1:", port), fmt.Sprint("127.0.0.1:", port+1)
	e.URL = "http://" + e.Address
	if config.CertFile != "" {
		e.URL = "https://" + e.Address
		e.flags = append(e.flags, "--cert-file", config.CertFile, "--key-file", config.KeyFile)
	}
	if config.CAFile != "" {
		e.flags = append(e.flags, "--client-cert-auth", "--trusted-ca-file", config.CAFile)
	}
	e.flags = append(e.flags, "--data-dir", filepath.Join(e.dir, "data"), "--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
		"--listen-peer-urls", "http://"+e.peer, "--bcrypt-cost=4")
	t.Cleanup(e.Kill)
	return e
}

// Start runs an etcd that was killed again, on its old data.
func (e *Etcd) Start() {
	e.t.Helper()
	log, err := os.Create(filepath.Join(e.dir, "log"))
	if err != nil {
		e.t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command("etcd", e.flags...)
	cmd.Stderr = log
	if e.ended, err = startTied(cmd); err != nil {
		e.t.Fatal(err)
	}
	e.cmd = cmd
	testenv.Eventually(e.t, "etcd listens", func() bool {
		select {
		case <-e.ended:
			text, _ := os.ReadFile(log.Name())
			e.t.Fatalf("etcd ended:\n%s", text)
		default:
		}
		conn, err := net.Dial("tcp", e.Address)
		return err == nil && conn.Close() == nil
	})
}

// Kill sends SIGKILL, if etcd runs, and waits for its end.
func (e *Etcd) Kill() {
	if e.cmd != nil {
		_ = e.cmd.Process.Kill()
		<-e.ended
		e.cmd = nil
	}
}

// MemoryDir is [testenv.Dir] on a tmpfs, where a sync costs nothing.
func MemoryDir(t testing.TB) string {
	t.Helper()
	dir := testenv.Dir(t)
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0700"); err != nil {
		t.Fatal(err)
	}
	return dir
}
