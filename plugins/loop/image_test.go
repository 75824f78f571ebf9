package loop

import (
	"errors"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestCouldBe(t *testing.T) {
	recorded := identity{filesystem: 1, inode: 2, generation: 3, birth: 4}
	for found, want := range map[identity]bool{
		{1, 2, 3, 4}: true,
		{9, 2, 3, 4}: true, // the disk has another number after a reboot
		{1, 9, 0, 0}: true, // the filesystem cannot tell
		{1, 2, 9, 4}: false,
		{1, 9, 3, 4}: false,
		{1, 2, 0, 9}: false,
	} {
		if got := recorded.couldBe(found); got != want {
			t.Errorf("%v: got %v", found, got)
		}
	}
}

func FuzzParseIdentity(f *testing.F) {
	f.Add(identity{1 << 63, 2, 3, 4}.String())
	f.Add("file:::")
	f.Fuzz(func(t *testing.T, text string) {
		if id, ok := parseIdentity(text); ok {
			if again, ok := parseIdentity(id.String()); !ok || again != id {
				t.Errorf("%v came back as %v", id, again)
			}
		}
	})
}

func TestBadInput(t *testing.T) {
	host := volume.Host{Dir: t.TempDir()}
	if err := New(Config{Dir: "relative"}).Init(host); !errors.Is(err, volume.ErrInvalid) {
		t.Errorf("relative dir: got %v", err)
	}
	plugin := New(Config{})
	if err := plugin.Init(host); err != nil {
		t.Fatal(err)
	}
	for _, req := range []volume.ProvisionRequest{
		{Tags: volume.Tags{Token: "../t", Name: "a"}, Size: 1},
		{Tags: volume.Tags{Token: "t", Name: "../a"}, Size: 1},
		{Tags: volume.Tags{Token: "t", Name: "a"}, Size: 1<<63 - 1},
		{Tags: volume.Tags{Token: "t", Name: "a"}},
	} {
		if _, err := plugin.Provision(t.Context(), req); !errors.Is(err, volume.ErrInvalid) {
			t.Errorf("%+v: got %v", req, err)
		}
	}
}
