package csi

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

func testHost(t testing.TB) volume.Host {
	return volume.Host{
		Dir: t.TempDir(), Log: slog.New(slog.DiscardHandler), Observe: func(volume.Event) {},
		Secrets: func(context.Context, string) (volume.Secret, error) { return volume.Secret{"key": "value"}, nil },
	}
}

func TestEndpoints(t *testing.T) {
	for text, want := range map[string]string{
		"unix:///run/a.sock": "unix:///run/a.sock", "unix:/run/a.sock": "unix:///run/a.sock", "UNIX:////run/a.sock": "unix:///run/a.sock",
		"/run/a:b.sock": "unix:///run/a:b.sock", "//run/a.sock": "unix:///run/a.sock", "tcp://127.0.0.1:9000": "tcp://127.0.0.1:9000",
		"": "", "a.sock": "", "unix://run/a.sock": "", "http://host:80": "", "tcp://host": "", "host:80": "", "/" + strings.Repeat("a", 107): "",
	} {
		got, err := parseEndpoint("endpoint", text)
		if want == "" && !errors.Is(err, volume.ErrInvalid) || want != "" && got.String() != want {
			t.Errorf("%q gave %v and %v, want %q", text, got, err, want)
		}
	}
}

func FuzzParseEndpoint(f *testing.F) {
	f.Add("unix:///run/a.sock")
	f.Add("tcp://[::1]:9000")
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := parseEndpoint("endpoint", text); err == nil {
			if again, err := parseEndpoint("endpoint", first.String()); again != first {
				t.Fatalf("%q gave %v, and that gave %v and %v", text, first, again, err)
			}
		}
	})
}

func TestInitRefusesABadConfig(t *testing.T) {
	for key, config := range map[string]Config{
		"endpoint":           {},
		"controllerEndpoint": {Endpoint: "/a", ControllerEndpoint: "b"},
		"nodeOnly":           {Endpoint: "/a", ControllerEndpoint: "/b", NodeOnly: true},
		"driverPathRoot":     {Endpoint: "/a", DriverPathRoot: "/csi"},
		"pathRoot":           {Endpoint: "/a", PathRoot: "csi"},
		"timeout":            {Endpoint: "/a", Timeout: 30},
	} {
		p := New(config)
		if err := p.Init(testHost(t)); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), key) {
			t.Errorf("got %v, want ErrInvalid that names %s", err, key)
		}
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestCallsThatNeverLeaveHaveNoEffect(t *testing.T) {
	host := testHost(t)
	p := New(Config{Endpoint: filepath.Join(host.Dir, "none"), RetryFor: time.Millisecond})
	if err := p.Init(host); err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	ctx, v, path := t.Context(), volume.Volume{Name: "db", Handle: "id"}, filepath.Join(host.Dir, "db")
	_, provision := p.Provision(ctx, volume.ProvisionRequest{Size: 1})
	_, mount := p.MountDevice(ctx, volume.MountDeviceRequest{Volume: v, Path: path})
	for _, err := range []error{
		provision, mount, p.UnmountDevice(ctx, volume.UnmountDeviceRequest{Volume: v, Path: path}),
		p.Detach(ctx, volume.DetachRequest{Volume: v}), p.Delete(ctx, volume.DeleteRequest{Volume: v}),
	} {
		if !errors.Is(err, volume.ErrNoEffect) || !errors.Is(err, volume.ErrUnavailable) || errors.Is(err, volume.ErrNotFound) {
			t.Errorf("got %v, want it unavailable and without effect", err)
		}
		if later := afterEffects(err); errors.Is(later, volume.ErrNoEffect) || !errors.Is(later, volume.ErrUnavailable) {
			t.Errorf("after other steps, %v should lose the mark and keep its class", err)
		}
	}
	if err := p.Delete(ctx, volume.DeleteRequest{}); !errors.Is(err, volume.ErrUnsupported) {
		t.Errorf("Delete with no handle gave %v, want ErrUnsupported", err)
	}
}
