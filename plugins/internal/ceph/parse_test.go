package ceph

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func sampleKey(secret string) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "\x01\x00timetime\x10\x00%16s", secret))
}

func TestParseImage(t *testing.T) {
	for handle, want := range map[string]Image{
		"rbd/db":        {Place: Place{Pool: "rbd"}, Name: "db"},
		"ssd/team/a b":  {Place: Place{"ssd", "team"}, Name: "a b"},
		"db":            {},
		"rbd//db":       {},
		"rbd/db@snap":   {},
		"a/b/c/d":       {},
		"rbd/db\x00cut": {},
	} {
		if got, err := ParseImage(handle); got != want || errors.Is(err, volume.ErrInvalid) != (want == Image{}) {
			t.Errorf("ParseImage(%q) = %+v, %v", handle, got, err)
		}
	}
}

func FuzzParseImage(f *testing.F) {
	f.Add("pool/namespace/image")
	f.Fuzz(func(t *testing.T, handle string) {
		if image, err := ParseImage(handle); err == nil && (image.String() != handle || image.Check() != nil) {
			t.Fatalf("%q became %q", handle, image)
		}
	})
}

func TestParseMonitors(t *testing.T) {
	for list, want := range map[string][]string{
		"mon-a, 192.0.2.1:6789,":                    {"mon-a", "192.0.2.1:6789"},
		"[v2:192.0.2.1:3300/0,v1:192.0.2.1:6789/0]": {"v2:192.0.2.1:3300/0", "v1:192.0.2.1:6789/0"},
		"[2001:db8::1],[v2:[2001:db8::2]:3300]":     {"[2001:db8::1]", "v2:[2001:db8::2]:3300"},
		"2001:db8::1":                               nil,
		"mon:70000":                                 nil,
		"mon name=admin":                            nil,
	} {
		if got, err := ParseMonitors(list); !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("ParseMonitors(%q) = %q, %v", list, got, err)
		}
	}
}

func FuzzParseMonitors(f *testing.F) {
	f.Add("[v2:192.0.2.1:3300,v1:[::1]:6789], mon")
	f.Fuzz(func(t *testing.T, list string) {
		monitors, _ := ParseMonitors(list)
		if again, err := ParseMonitors(strings.Join(monitors, ",")); err != nil || !slices.Equal(again, monitors) {
			t.Fatalf("%q became %q, and then %q: %v", list, monitors, again, err)
		}
	})
}

func TestParseFeatures(t *testing.T) {
	if got, err := ParseFeatures(" Layering,exclusive-lock, "); got != Layering|ExclusiveLock || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
	for list, says := range map[string]string{"layerin": `"layerin"`, "migrating": "choose from", "object-map": "needs exclusive-lock"} {
		if _, err := ParseFeatures(list); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), says) {
			t.Errorf("ParseFeatures(%q) gave %v", list, err)
		}
	}
	if got := (Journaling | 1<<40).String(); got != "journaling,bit-40" {
		t.Errorf("got %q", got)
	}
}

func FuzzParseFeatures(f *testing.F) {
	f.Add("layering,exclusive-lock,object-map")
	f.Fuzz(func(t *testing.T, list string) {
		features, _ := ParseFeatures(list)
		if again, err := ParseFeatures(features.String()); err != nil || again != features {
			t.Fatalf("%q became %s, and then %s: %v", list, features, again, err)
		}
	})
}

func TestKeyFromSecret(t *testing.T) {
	a, b := sampleKey("a"), sampleKey("b")
	for _, test := range []struct {
		secret volume.Secret
		want   string
	}{
		{volume.Secret{"key": a + "\n", "other": b}, a},
		{volume.Secret{"userKey": b}, b},
		{volume.Secret{"adminKey": a, "userKey": b}, ""},
		{volume.Secret{"key": a[:24]}, ""},
		{volume.Secret{"key": base64.StdEncoding.EncodeToString([]byte(a))}, ""},
		{nil, ""},
	} {
		got, err := KeyFromSecret(test.secret)
		if string(got) != test.want || (err != nil) != (test.want == "") {
			t.Errorf("%v gave %q, %v", map[string]string(test.secret), string(got), err)
		}
		if text := fmt.Sprintf("%v %+v %#[2]v", err, Login{Key: got}); strings.Contains(text, a[:20]) {
			t.Errorf("%s shows a key", text)
		}
	}
}

func TestKeyFromKeyring(t *testing.T) {
	keyring := fmt.Sprintf("# keys\r\n[client.admin]\r\n\tkey = %s\r\n[client.kube]\n caps mon = \"profile rbd\"\n key=\"%s\" ; new\n", sampleKey("a"), sampleKey("k"))
	for user, want := range map[string]string{"admin": sampleKey("a"), "kube": sampleKey("k"), "kub": ""} {
		if got, err := KeyFromKeyring(keyring, user); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("client.%s has %q, %v", user, string(got), err)
		}
	}
}

func FuzzKeyFromKeyring(f *testing.F) {
	f.Add("[client.admin]\nkey = " + sampleKey("a"))
	f.Fuzz(func(t *testing.T, keyring string) {
		if key, err := KeyFromKeyring(keyring, "admin"); err == nil && len(key.Bytes()) < 28 {
			t.Fatalf("took a key of %d bytes", len(key.Bytes()))
		}
	})
}
