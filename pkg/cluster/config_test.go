package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestBadConfigurationIsRefused(t *testing.T) {
	notPEM := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(notPEM, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	plain, secure := []string{"http://etcd.invalid:2379"}, []string{"https://etcd.invalid:2379"}
	for want, config := range map[string]Config{
		"at least one endpoint":    {},
		"endpoint 1 is not of the": {Endpoints: []string{"etcd.invalid:2379"}},
		"endpoint 2 is not of the": {Endpoints: append(plain, "http://user:hunter2@etcd.invalid")},
		"mix http and https":       {Endpoints: append(plain, secure...)},
		"the endpoints are http":   {Endpoints: plain, CAFile: notPEM},
		"and keyFile together":     {Endpoints: secure, CertFile: notPEM},
		"user and secret together": {Endpoints: secure, User: "berth"},
		"lease is at least 1s":     {Endpoints: secure, Lease: time.Millisecond},
		"no PEM certificate":       {Endpoints: secure, CAFile: notPEM},
		"no such file":             {Endpoints: secure, CAFile: notPEM + ".missing"},
		"certFile and keyFile: ":   {Endpoints: secure, CertFile: notPEM, KeyFile: notPEM},
	} {
		_, err := New(config)
		if !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an invalid call with %q", err, want)
		}
	}
}

func TestThePrefixEndsInOneSlash(t *testing.T) {
	for given, want := range map[string]string{"": "/berth/", "/a": "/a/", "/a/": "/a/"} {
		e, err := New(Config{Endpoints: []string{"http://etcd.invalid:2379"}, Prefix: given})
		if err != nil || e.config.Prefix != want {
			t.Errorf("prefix %q: got %+v, %v", given, e, err)
		}
	}
}
