// Package encrypted has what the suites of all backends check of the layer luks.
// It needs dm-crypt, and so runs in a guest.
package encrypted

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/luks"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
)

// Plain is in all that [Write] writes, and Key in every passphrase.
const Plain, Key = "plain-text", "made-up passphrase"

// Under returns the layer with a secret. [Configure] knows every name that starts with "key-".
func Under(secret string) volume.LayerSpec { return volume.LayerSpec{Name: luks.Name, Secret: secret} }

// Configure adds the layer, with keys that are quick to derive, and its secrets.
func Configure(c manager.Config) manager.Config {
	others := c.Secrets
	c.Layers = []volume.Layer{luks.New(luks.Config{PBKDF2Iterations: 1000})}
	c.Secrets = func(ctx context.Context, ref string) (volume.Secret, error) {
		if strings.HasPrefix(ref, "key-") {
			return volume.Secret{"passphrase": Key + " " + ref}, nil
		} else if others == nil {
			return nil, volume.Errorf(volume.ErrNotFound, "there is no secret %s", ref)
		}
		return others(ctx, ref)
	}
	return c
}

// LoadModules does what udev would do on demand.
func LoadModules(t testing.TB) {
	t.Helper()
	if out, err := exec.Command("modprobe", "--all", "dm-crypt", "xts", "aesni-intel").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// Node is a manager whose calls must succeed.
type Node struct {
	*manager.Manager
	T testing.TB
}

// Must fails the test if a call did.
func (n Node) Must(_ any, err error) {
	n.T.Helper()
	berthcmd.Check(n.T, err)
}

// Show returns what the manager knows of a volume.
func (n Node) Show(name string) manager.Volume {
	n.T.Helper()
	v, err := n.Get(n.T.Context(), manager.GetRequest{Volume: name})
	berthcmd.Check(n.T, err)
	return v
}

// Create makes a volume under the secret key-1. A filesystem has [Plain] for its label.
func (n Node) Create(name string, size int64, block bool) {
	n.T.Helper()
	spec := volume.Spec{Block: block, Layer: Under("key-1")}
	if !block {
		spec.MkfsOptions = []string{"-L", Plain}
	}
	n.Must(n.Provision(n.T.Context(), manager.ProvisionRequest{Name: name, Size: size, Options: manager.Options{Spec: spec}}))
}

// Mount returns a file in the volume, or its raw device.
func (n Node) Mount(name string) string {
	n.T.Helper()
	mount, err := n.SetUp(n.T.Context(), manager.SetUpRequest{Volume: name, Workload: "job"})
	if berthcmd.Check(n.T, err); n.Show(name).Block {
		return mount.Path
	}
	return filepath.Join(mount.Path, "file")
}

// Unmount fails the test unless the volume is released and its encrypted device gone.
func (n Node) Unmount(name string) {
	n.T.Helper()
	mapping, _ := os.ReadFile("/sys/block/" + filepath.Base(n.Show(name).Device) + "/dm/name")
	result, err := n.TearDown(n.T.Context(), manager.TearDownRequest{Volume: name, Workload: "job"})
	if err != nil || len(result.Releasing) > 0 || len(mapping) == 0 || strings.Contains(Mappings(n.T), string(mapping)) {
		n.T.Fatalf("releasing %s gave %+v, %v, and left %q of %q", name, result, err, Mappings(n.T), mapping)
	}
}

// Mappings lists the device mapper's devices, one a line.
func Mappings(t testing.TB) (names string) {
	t.Helper()
	files, err := filepath.Glob("/sys/block/dm-*/dm/name")
	berthcmd.Check(t, err)
	for _, file := range files {
		name, _ := os.ReadFile(file) // another test's may just have gone
		names += string(name)
	}
	return names
}

// Write stores a text at the start of a file or a device, durably.
func Write(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	if err == nil {
		defer file.Close()
		_, err = file.WriteString(Plain + " " + text)
	}
	return err
}

// Want fails the test unless [Write] left the text there.
func Want(t testing.TB, path, text string) {
	t.Helper()
	if got := head(t, path, 4096); !bytes.HasPrefix(got, []byte(Plain+" "+text)) {
		t.Fatalf("%s starts with %.40q, want %q", path, got, text)
	}
}

func head(t testing.TB, path string, size int) []byte {
	t.Helper()
	file, err := os.Open(path)
	berthcmd.Check(t, err)
	defer file.Close()
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	data := make([]byte, size)
	n, err := io.ReadFull(file, data)
	if n == 0 {
		t.Fatalf("reading %s: %v", path, err)
	}
	return data[:n]
}

// WantCipherText looks for [Plain] in the first 48 MiB on both sides of a mounted volume's cipher.
func (n Node) WantCipherText(name string) {
	n.T.Helper()
	above := n.Show(name).Device
	below, err := os.ReadDir("/sys/block/" + filepath.Base(above) + "/slaves")
	berthcmd.Check(n.T, err)
	stored := head(n.T, "/dev/"+below[0].Name(), 48<<20)
	if !bytes.Contains(head(n.T, above, 4096), []byte(Plain)) || !bytes.HasPrefix(stored, []byte("LUKS\xba\xbe\x00\x02")) || bytes.Contains(stored, []byte(Plain)) {
		n.T.Fatalf("%s lacks the plain text, or %s shows it or is not LUKS2", above, below[0].Name())
	}
}

// Room returns the size of a raw device, or of the filesystem that has a file.
func Room(t testing.TB, path string) int64 {
	t.Helper()
	file, err := os.Open(path)
	berthcmd.Check(t, err)
	defer file.Close()
	var usage unix.Statfs_t
	if berthcmd.Check(t, unix.Fstatfs(int(file.Fd()), &usage)); usage.Type != unix.TMPFS_MAGIC {
		return int64(usage.Blocks) * usage.Bsize
	}
	size, err := file.Seek(0, io.SeekEnd)
	berthcmd.Check(t, err)
	return size
}

// Exercise grows a new volume, snapshots it, changes its key and clones it, all while it
// is in use. It leaves the volume unmounted, under key-2 and with the text "second".
func (n Node) Exercise(name string, size int64, block bool) {
	t, ctx := n.T, n.T.Context()
	n.Create(name, size, block)
	file := n.Mount(name)
	berthcmd.Check(t, Write(file, "first"))
	n.WantCipherText(name)

	before := Room(t, file)
	n.Must(n.Expand(ctx, manager.ExpandRequest{Volume: name, Size: 2 * size}))
	if gain := Room(t, file) - before; gain < size*8/10 || block && before+gain != 2*size-16<<20 {
		t.Fatalf("growth from %d bytes added %d to %d", size, gain, before)
	}
	n.Must(n.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: name, Name: name}))
	n.Must(n.Update(ctx, manager.UpdateRequest{Volume: name, Layer: Under("key-2")}))
	berthcmd.Check(t, Write(file, "second"))

	for _, c := range []struct {
		request      manager.ProvisionRequest
		secret, text string
	}{
		{manager.ProvisionRequest{Name: name + "-restored", FromSnapshot: name}, "key-1", "first"},
		{manager.ProvisionRequest{Name: name + "-clone", Clone: name, Size: 3 * size}, "key-2", "second"},
	} {
		n.Must(n.Provision(ctx, c.request))
		copied := n.Mount(c.request.Name)
		if Want(t, copied, c.text); n.Show(c.request.Name).Layer != Under(c.secret) || c.request.Size > 0 && Room(t, copied) <= Room(t, file) {
			t.Fatalf("the copy is %+v, with room for %d bytes", n.Show(c.request.Name), Room(t, copied))
		}
		n.Unmount(c.request.Name)
		n.Must(n.Delete(ctx, manager.DeleteRequest{Volume: c.request.Name}))
	}
	n.Unmount(name)
}

// TakeOver has another node import the volume that [Node.Exercise] left, and take it from this one.
func (n Node) TakeOver(name string, other Node) {
	t, ctx := n.T, n.T.Context()
	old, v := n.Mount(name), n.Show(name)
	other.Must(other.Import(ctx, manager.ImportRequest{Name: name, Handle: v.Handle, Options: manager.Options{Spec: volume.Spec{Block: v.Block, Layer: v.Layer}}}))
	other.Must(other.SetUp(ctx, manager.SetUpRequest{Volume: name, Workload: "job", TakeOver: true}))
	if Write(old, "too late") == nil {
		t.Fatal("the old holder can still write")
	}
	Want(t, other.Mount(name), "second")
	other.Unmount(name)
	if result, err := n.Recover(ctx, manager.RecoverRequest{}); err != nil || len(result.Lost) != 1 || len(result.Releasing)+len(result.Failed) > 0 || n.Show(name).Device != "" {
		t.Fatalf("the old holder's recovery gave %+v, %v", result, err)
	}
}
