package mountopt

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestParse(t *testing.T) {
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
