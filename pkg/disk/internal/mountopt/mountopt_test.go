package mountopt

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// withSecurityModules makes the kernel seem to have SELinux and Smack, or neither.
func withSecurityModules(t *testing.T, enabled bool) {
	before := exists
	exists = func(string) bool { return enabled }
	t.Cleanup(func() { exists = before })
}

func TestParse(t *testing.T) {
	withSecurityModules(t, true)
	got, err := Parse([]string{"ro, nosuid,,rw", "strictatime", "noatime", "x-systemd.after=a", `context="u:r:t:s0:c1,c2",discard`, "usrjquota="})
	if err != nil {
		t.Fatal(err)
	}
	if want := unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOATIME; got.Attributes != want || got.ReadOnly() {
		t.Errorf("attributes: got %#x, want %#x", got.Attributes, want)
	}
	want := []Param{{"context", "u:r:t:s0:c1,c2", true, 7}, {"discard", "", false, 8}, {"usrjquota", "", true, 9}}
	if !slices.Equal(got.Params, want) {
		t.Errorf("got %#v, want %#v", got.Params, want)
	}
}

func TestLabelsNeedTheirSecurityModule(t *testing.T) {
	options := []string{`context="u:r:t:s0:c1,c2",fscontext=a,defcontext=b,rootcontext=c,seclabel,smackfsroot=*,discard`}
	for enabled, want := range map[bool]int{true: 7, false: 1} {
		withSecurityModules(t, enabled)
		if got, err := Parse(options); err != nil || len(got.Params) != want {
			t.Errorf("enabled %v: got %v, %v, want %d options", enabled, got.Params, err, want)
		}
	}
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	for option, want := range map[string]string{
		"X-mount.subdir=data": "sub-path", "X-mount.owner=70": "owner", "X-mount.group=70": "owner", "X-mount.mode=0700": "mode",
		"X-mount.auto-fstypes=ext4": "filesystem type", "X-mount.idmap=b:0:1000:1": "not supported", "X-mount.future": "not supported",
		"offset=512": "what is mounted", "sizelimit=1M": "what is mounted", "encryption=aes": "what is mounted", "verity.roothash=00": "what is mounted",
		"noiversion": "filesystem to decide", "rootcontext=@target": "give the context", "ro=fs": "no value", "ro=0": "no value",
		`comment="open,ro`: "malformed",
	} {
		if _, err := Parse([]string{"noatime", option}); !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "option 2") {
			t.Errorf("%s: got %v, want %q", option, err, want)
		}
	}
}

func TestRecursiveIsTheFlagItself(t *testing.T) {
	if got, err := Parse([]string{"ro=recursive"}); err != nil || !got.ReadOnly() || len(got.Params) > 0 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRefusalsKeepSecrets(t *testing.T) {
	for _, option := range []string{"bind", "remount", "source=hunter2", "=hunter2", `a="hunter2`, "hunter2\x00", "a=" + strings.Repeat("hunter2", 40)} {
		if _, err := Parse([]string{option}); !errors.Is(err, volume.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", option, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("noatime,commit=5", "")
	f.Add(`a="b,c"`, "ro")
	f.Fuzz(func(t *testing.T, one, two string) {
		const secret = "Hunter2"
		set, err := Parse([]string{one, "key=" + secret + two})
		if err != nil && (!errors.Is(err, volume.ErrInvalid) || strings.Contains(err.Error(), secret)) {
			t.Fatalf("got %v", err)
		}
		for _, param := range set.Params {
			if param.Key == "" || param.Key == "source" || strings.ContainsRune(param.Key+param.Value, 0) || strings.Contains(param.String(), secret) {
				t.Errorf("got %#v", param)
			}
		}
	})
}
