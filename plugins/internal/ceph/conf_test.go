package ceph

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/berth-volumes/berth/pkg/volume"
)

func writeFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readConf(t *testing.T, dir, text string) Conf {
	t.Helper()
	conf, err := ReadConf(writeFile(t, dir, "site.conf", text), "berth")
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return conf
}

func TestConfMonitors(t *testing.T) {
	const plain = "[global]\nmon_host = a,b\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for text, want := range map[string]string{
		plain:                               "a b",
		wide:                                "a b",
		"\ufeff" + plain:                    "a b",
		"[Global]\r\n\tMon Host=a b\r\n":    "a b",
		"# café\nmon-host = a, \\\n  b # c": "a b",
		"[global]\nmon_host = \"a;b\"":      "a b",
		"[global]\nmon_host = a\\;b":        "a b",
		"[global]\nmon_host = a ; b":        "a",
		"[client.berth]\nmon_host = a\n[global]\nmon_host = b":  "a",
		"[client.other]\nmon_host = a\n[client]\nmon_host = b":  "b",
		"[mon.a]\nmon addr = a:6789\n[mon.b]\nmon addr = b:1":   "a:6789 b:1",
		"mon_host = [v2:a:3300/0,v1:a:6789/0] [v2:[::1]:3300]":  "v2:a:3300/0 v1:a:6789/0 v2:[::1]:3300",
		"mon_host = 2001:db8::1 192.0.2.1 [2001:db8::2]:3300\n": "[2001:db8::1] 192.0.2.1 [2001:db8::2]:3300",
		"[global]\nmon_dns_srv_name = ceph-mon":                 "",
	} {
		got, err := readConf(t, t.TempDir(), text).Monitors()
		if strings.Join(got, " ") != want || errors.Is(err, volume.ErrInvalid) != (want == "") {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestConfKey(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "site.client.berth.keyring", "[client.berth]\nkey = "+sampleKey("ring"))
	writeFile(t, dir, "others", "[client.admin]\nkey = "+sampleKey("admin"))
	writeFile(t, dir, "bare", sampleKey("file")+"\r\n")
	for text, want := range map[string]struct{ key, says string }{
		"keyring = DIR/absent, DIR/$cluster.$name.keyring":           {key: sampleKey("ring")},
		"run dir = DIR\nkeyring = ${run_dir}/site.$type.$id.keyring": {key: sampleKey("ring")},
		"keyring = DIR/others\nkeyfile = DIR/bare":                   {key: sampleKey("file")},
		"keyfile = DIR/bare\nkey = " + sampleKey("own"):              {key: sampleKey("own")},
		"keyring = DIR/absent\nauth client required = none":          {},
		"keyring = DIR/absent":                                       {says: "there is no keyring at"},
		"keyring = DIR/others":                                       {says: "no key for client.berth"},
		"keyring = DIR":                                              {says: "not a regular file"},
	} {
		got, err := readConf(t, dir, strings.ReplaceAll(text, "DIR", dir)).Key()
		if string(got) != want.key || (err == nil) != (want.says == "") || !strings.Contains(fmt.Sprint(err), want.says) {
			t.Errorf("%q gave %q, %v", text, string(got), err)
		}
	}
}

func TestConfOptions(t *testing.T) {
	conf := readConf(t, t.TempDir(), "[global]\nfsid = 1\nkey = k\nosd op queue = new\nms client mode = crc\n[client]\nms_client_mode = secure\n[osd]\ndebug_ms = 1\n")
	if got := conf.Options(); !slices.Equal(got, []Option{{"ms_client_mode", "secure"}}) {
		t.Errorf("got %v", got)
	}
}

func TestConfNamesABadLineWithoutShowingIt(t *testing.T) {
	_, err := ReadConf(writeFile(t, t.TempDir(), "ceph.conf", "[global]\n\nkey secret\n"), "berth")
	if !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), "ceph.conf: line 3") || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestKeyTypes(t *testing.T) {
	ofType := func(kind byte) (Key, error) {
		return ParseKey(base64.StdEncoding.EncodeToString(fmt.Appendf([]byte{kind}, "\x00timetime\x20\x00%32s", "secret")))
	}
	if key, err := ofType(2); err != nil || !key.AES256K() || Key(sampleKey("a")).AES256K() {
		t.Errorf("the types are mixed up: %v", err)
	}
	if _, err := ofType(3); !errors.Is(err, volume.ErrUnsupported) {
		t.Errorf("an unknown type gave %v", err)
	}
}
