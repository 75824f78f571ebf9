package cinder

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

const (
	configuredID = "11111111-1111-4111-8111-11111111111a"
	driveID      = "22222222-2222-4222-8222-222222222222"
	serviceID    = "33333333-3333-4333-8333-333333333333"
)

func testHost(dir string) volume.Host {
	return volume.Host{Node: "node", Dir: dir, Log: slog.New(slog.DiscardHandler), Observe: func(volume.Event) {},
		Secrets: func(context.Context, string) (volume.Secret, error) { return nil, volume.ErrNotFound }}
}

func nodeID(t *testing.T, config Config, dir string) (string, error) {
	t.Helper()
	p := New(config)
	if err := p.Init(testHost(dir)); err != nil {
		t.Fatal(err)
	}
	_, _ = p.Info(t.Context()) // the second call must answer from memory
	info, err := p.Info(t.Context())
	return info.NodeID, err
}

func TestBadConfig(t *testing.T) {
	for says, config := range map[string]Config{
		"set it to nova": {},
		"cephSecret":     {Attach: AttachDirect},
		"no use":         {Attach: AttachDirect, CephSecret: "ceph", ServerID: configuredID},
		"not a UUID":     {Attach: AttachNova, ServerID: "web-1"},
		"metadataUrl":    {Attach: AttachNova, MetadataURL: "127.0.0.1"},
		"negative":       {Attach: AttachNova, ServerID: configuredID, WaitTimeout: -1},
		"mapper":         {Attach: AttachDirect, CephSecret: "ceph", CephMapper: "nbd"},
	} {
		if err := New(config).Init(testHost(t.TempDir())); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an invalid configuration with %q", err, says)
		}
	}
}

func TestServerID(t *testing.T) {
	drive, empty := t.TempDir(), t.TempDir()
	folder := filepath.Join(drive, "openstack", "latest")
	if err := errors.Join(os.MkdirAll(folder, 0o700), os.WriteFile(filepath.Join(folder, "meta_data.json"), fmt.Appendf(nil, `{"uuid": %q}`, driveID), 0o600)); err != nil {
		t.Fatal(err)
	}
	var asked atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		switch r.URL.Path {
		case "/openstack/latest/meta_data.json":
			fmt.Fprintf(w, `{"uuid": %q}`, serviceID)
		case "/odd/openstack/latest/meta_data.json":
			fmt.Fprint(w, `{"uuid": "hunter2"}`)
		default:
			http.Redirect(w, r, "/openstack/latest/meta_data.json", http.StatusFound)
		}
	}))
	defer service.Close()

	for _, c := range []struct {
		id, drive, path, want string
		requests              int32
	}{
		{id: strings.ToUpper(configuredID), drive: drive, want: configuredID},
		{drive: drive, want: driveID},
		{drive: empty, want: serviceID, requests: 1},
		{drive: empty, path: "/odd", requests: 1},
		{drive: empty, path: "/moved", requests: 1},
	} {
		asked.Store(0)
		got, err := nodeID(t, Config{Attach: AttachNova, ServerID: c.id, ConfigDrive: c.drive, MetadataURL: service.URL + c.path}, t.TempDir())
		if got != c.want || asked.Load() != c.requests {
			t.Errorf("%+v: got %q, %v after %d requests", c, got, err, asked.Load())
		}
		if c.want == "" && (!errors.Is(err, volume.ErrUnavailable) || !strings.Contains(err.Error(), "set serverId") || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%+v: got the error %v", c, err)
		}
	}
}

func TestDirectIDStaysWithTheRoot(t *testing.T) {
	config, dir := Config{Attach: AttachDirect, CephSecret: "ceph"}, t.TempDir()
	first, err := nodeID(t, config, dir)
	again, _ := nodeID(t, config, dir)
	other, _ := nodeID(t, config, t.TempDir())
	if err != nil || !strings.HasPrefix(first, "node@") || again != first || other == first || isServer(first) {
		t.Fatalf("got %q, %q and for another root %q; %v", first, again, other, err)
	}
}

func TestCheckNode(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent")
	metadata := httptest.NewServer(http.NotFoundHandler())
	defer metadata.Close()
	server := Config{Attach: AttachNova, ServerID: configuredID, MetadataURL: metadata.URL, Cloud: "a", CloudsFile: absent}
	direct := Config{Attach: AttachDirect, Secret: "cloud", CephSecret: "ceph"}
	for _, c := range []struct {
		config Config
		init   bool
		want   map[string]volume.CheckStatus
	}{
		{server, false, map[string]volume.CheckStatus{"OpenStack server": volume.CheckOK, "OpenStack credentials": volume.CheckFailed}},
		{direct, false, map[string]volume.CheckStatus{"Ceph key": "", "OpenStack credentials": ""}},
		{direct, true, map[string]volume.CheckStatus{"Ceph key": volume.CheckFailed, "OpenStack credentials": volume.CheckFailed}},
	} {
		p := New(c.config)
		if c.init {
			if err := p.Init(testHost(absent)); err != nil {
				t.Fatal(err)
			}
		}
		result, err := p.CheckNode(t.Context(), volume.CheckNodeRequest{Dir: absent})
		got := map[string]volume.CheckStatus{}
		for _, check := range result.Checks {
			got[check.Name] = check.Status
		}
		for name, status := range c.want {
			if err != nil || got[name] != status {
				t.Errorf("%s: %s is %q, want %q; %v", c.config.Attach, name, got[name], status, err)
			}
		}
	}
}

func TestRoundUpToGiB(t *testing.T) {
	for size, want := range map[int64]int64{0: 1, 1: 1, gib: 1, gib + 1: 2, math.MaxInt64: 1 << 33} {
		if got := roundUpToGiB(size); got != want {
			t.Errorf("%d bytes gave %d GiB, want %d", size, got, want)
		}
	}
}

func TestPrepare(t *testing.T) {
	p := New(Config{})
	spec, err := p.Prepare(t.Context(), volume.PrepareRequest{Size: 1 << 20, Spec: volume.Spec{Parameters: map[string]string{fsParameter: "xfs"}}})
	if err != nil || spec.FS != "xfs" {
		t.Errorf("got %+v, %v, want xfs", spec, err)
	}
	for _, text := range []string{"a", "=b", "a=1,a=2", "a=1,", "Berth.token=x", "readonly=True", "a=" + strings.Repeat("x", 256)} {
		if _, err := p.Prepare(t.Context(), volume.PrepareRequest{Spec: volume.Spec{Parameters: map[string]string{metadataParameter: text}}}); !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("the metadata %q gave %v", text, err)
		}
	}
}

func FuzzParseMetadata(f *testing.F) {
	f.Add("team=blue, cost=a=b,empty=")
	f.Fuzz(func(t *testing.T, text string) {
		metadata, err := parseMetadata(text)
		if err != nil {
			return
		}
		var entries []string
		for key, value := range metadata {
			if key == "" || strings.HasPrefix(key, keyPrefix) {
				t.Fatalf("took the key %q", key)
			}
			entries = append(entries, key+"="+value)
		}
		if again, err := parseMetadata(strings.Join(entries, ",")); err != nil || !maps.Equal(again, metadata) {
			t.Fatalf("%v reads back as %v, %v", metadata, again, err)
		}
	})
}

func TestRecordOfJoinsMonitors(t *testing.T) {
	got, err := recordOf(openstack.Attachment{Connection: openstack.Connection{
		Transport: "rbd", Hosts: []string{"192.0.2.1", "2001:db8::1"}, Ports: []openstack.Port{"6789", "3300"},
	}})
	if want := "192.0.2.1:6789,[2001:db8::1]:3300"; err != nil || got.Context[monitorsKey] != want {
		t.Fatalf("got %v, %v, want %s", got, err, want)
	}
}

func TestBornTogether(t *testing.T) {
	made := func(name, when string) resource {
		created, _ := time.Parse("2006-01-02T15:04:05", when)
		return resource{Name: name, Created: created}
	}
	original := made("db", "2026-01-01T10:00:00.000000")
	for other, want := range map[[2]string]bool{
		{"db", "2026-01-01T10:00:30.000000"}:   true,
		{"db", "2026-01-02T10:00:30.000000"}:   false,
		{"copy", "2026-01-01T10:00:30.000000"}: false,
		{"db", ""}:                             false,
	} {
		if bornTogether(original, made(other[0], other[1])) != want {
			t.Errorf("%v: want %t", other, want)
		}
	}
}
