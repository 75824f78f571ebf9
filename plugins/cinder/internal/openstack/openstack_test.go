package openstack

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestBadCloudsFile(t *testing.T) {
	for text, says := range map[string]string{
		"clouds:\n  a:\n    auth: hunter2\n":            "line 3",
		"clouds:\n  a:\n    auth: {password: *hunter2}": "malformed",
		"clouds: {a: {region_name: one}}":               `no "auth" section`,
		"clouds: {a: {auth: {password: hunter2}}}":      "auth URL",
		"clouds: {b: {}}":                               `"a" not found`,
	} {
		file := filepath.Join(t.TempDir(), "clouds.yaml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Source{Cloud: "a", File: file}.Load()
		if !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q gave %v, want %q and no password", text, err, says)
		}
	}
}

func TestVariablesStayText(t *testing.T) {
	for _, password := range []string{"0123", "yes", "~", "a: b #c", `"'\`, " padded "} {
		c, err := Source{Secret: volume.Secret{"OS_AUTH_URL": "http://127.0.0.1:1", "OS_USERNAME": "u", "OS_PASSWORD": password}}.Load()
		if err != nil || c.auth.Password != password {
			t.Errorf("the password %q became %q, %v", password, c.auth.Password, err)
		}
	}
}

func TestRegionIsNeverGuessed(t *testing.T) {
	s := &session{catalog: []tokens.CatalogEntry{{Type: "block-storage", Endpoints: []tokens.Endpoint{
		{Interface: "public", RegionID: "east", URL: "https://east.example/v3"},
		{Interface: "internal", RegionID: "west", URL: "https://inner.example/v3"},
		{Interface: "public", RegionID: "west", URL: "https://west.example/v3"},
	}}}}
	s.endpoints.Availability = gophercloud.AvailabilityPublic
	if _, err := s.endpoint(cinder); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), "east, west") {
		t.Errorf("no region gave %v", err)
	}
	s.endpoints.Region = "west"
	if url, err := s.endpoint(cinder); url != "https://west.example/v3/" {
		t.Errorf("got %q, %v", url, err)
	}
	if _, err := s.endpoint(nova); !errors.Is(err, volume.ErrInvalid) {
		t.Errorf("a missing service gave %v", err)
	}
}

func FuzzReply(f *testing.F) {
	f.Add(http.StatusNotFound, []byte(`{"itemNotFound": {"message": "no\nhunter2"}}`))
	f.Add(http.StatusNotFound, []byte(`<html>`))
	f.Add(http.StatusOK, []byte(`{}`))
	f.Add(http.StatusOK, []byte(`{"attachments": [{"connection_info": {"ports": [6789, "3300"]}}], "attachments_links": [{"rel": "next"}]}`))
	s := &session{provider: new(gophercloud.ProviderClient), Credentials: Credentials{auth: gophercloud.AuthOptions{Password: "hunter2"}}}
	f.Fuzz(func(t *testing.T, status int, body []byte) {
		err := s.explain(cinder, gophercloud.ErrUnexpectedResponseCode{Actual: status, Body: body})
		if strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("got the error %q", err)
		}
		if errors.Is(err, volume.ErrNotFound) && (status != http.StatusNotFound || !json.Valid(body)) {
			t.Fatalf("%d %q passes for an absence", status, body)
		}
		if items, _, err := attachmentList.read(gophercloud.Result{Body: json.RawMessage(body)}); err == nil && items == nil {
			t.Fatalf("%q passes for an empty list", body)
		}
	})
}
