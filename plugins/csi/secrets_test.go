package csi

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestScrub(t *testing.T) {
	hidden := hiddenText(volume.MountOptions{"ro", "user=bob,pass=s3cret"}, volume.Secret{"a": "abcdef\n", "b": "defghi", "c": `x"y\z`, "key": "line one\nline two"})
	for message, want := range map[string]string{
		"mount -o ro,user=bob,pass=s3cret: error from proxy": "mount -o [redacted],[redacted]: error from proxy",
		"login bob with s3cret, not bobby":                   "login [redacted] with [redacted], not bobby",
		"overlap abcdefghi!":                                 "overlap [redacted]!",
		`value:"x\"y\\z"`:                                    `value:"[redacted]"`,
		"bad key at line two":                                "bad key at [redacted]",
		"two\r\n\tlines\x1b":                                 "two lines",
	} {
		if got := scrub(message, hidden); got != want {
			t.Errorf("%q gave %q, want %q", message, got, want)
		}
	}
}

func FuzzScrub(f *testing.F) {
	f.Add("login failed for ", "hunter2", "\nretry")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		secret = "<" + secret + "!!!!>" // like nothing that scrub adds
		got := scrub(before+secret+after, hiddenText(nil, volume.Secret{"key": secret}))
		if strings.Contains(got, secret) && !strings.ContainsAny(secret, " ?[]") || strings.Contains(got, "\n") || !utf8.ValidString(got) {
			t.Fatalf("got %q for the secret %q", got, secret)
		}
	})
}
