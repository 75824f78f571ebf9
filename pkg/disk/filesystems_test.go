package disk

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestPrepare(t *testing.T) {
	for name, c := range map[string]struct {
		req   volume.PrepareRequest
		fs    string
		class error
	}{
		"import":           {req: volume.PrepareRequest{}},
		"any case":         {req: volume.PrepareRequest{Spec: volume.Spec{FS: "EXT4", Access: volume.MultiNodeReaderOnly}}, fs: "ext4"},
		"shared raw block": {req: volume.PrepareRequest{Spec: volume.Spec{Block: true, Access: volume.MultiNodeMultiWriter}, Blank: true}},
		"unknown":          {req: volume.PrepareRequest{Spec: volume.Spec{FS: "zfs"}}, class: volume.ErrInvalid},
		"too small":        {req: volume.PrepareRequest{Size: 4096, Blank: true}, class: volume.ErrInvalid},
		"raw with options": {req: volume.PrepareRequest{Spec: volume.Spec{Block: true, MountOptions: []string{"ro"}}}, class: volume.ErrInvalid},
		"bind option":      {req: volume.PrepareRequest{Spec: volume.Spec{MountOptions: []string{"bind"}}}, class: volume.ErrInvalid},
		"mkfs path":        {req: volume.PrepareRequest{Spec: volume.Spec{MkfsOptions: []string{"-d /etc"}}, Blank: true}, class: volume.ErrInvalid},
		"many writers":     {req: volume.PrepareRequest{Spec: volume.Spec{Access: volume.MultiNodeMultiWriter}}, class: volume.ErrUnsupported},
		"writer, readers":  {req: volume.PrepareRequest{Spec: volume.Spec{Access: volume.MultiNodeSingleWriter}}, class: volume.ErrUnsupported},
	} {
		if spec, err := (Mounter{}).Prepare(t.Context(), c.req); !errors.Is(err, c.class) || spec.FS != c.fs {
			t.Errorf("%s: got %q, %v; want %q, %v", name, spec.FS, err, c.fs, c.class)
		}
	}
}

func TestMissingToolNamesItsPackage(t *testing.T) {
	if _, err := findTool("mkfs.none", "noneprogs"); !errors.Is(err, volume.ErrUnsupported) || !strings.Contains(err.Error(), "noneprogs") {
		t.Errorf("got %v", err)
	}
}

func TestJoinExtended(t *testing.T) {
	for given, want := range map[string]string{
		"":                          "-E nodiscard",
		"-E a=1 -m 1 -Eb,c":         "-E nodiscard,a=1,b,c -m 1",
		"-jE a -FEb -R c":           "-E nodiscard,a,b,c -j -F",
		"-L -E -LE -qL -Ex -O meta": "-E nodiscard -L -E -LE -qL -Ex -O meta",
		"-E discard":                "-E nodiscard,discard",
		"-E":                        "-E nodiscard -E",
	} {
		if got := strings.Join(joinExtended(strings.Fields("-E nodiscard "+given)), " "); got != want {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}

func TestMkfsOptions(t *testing.T) {
	got, err := mkfsOptions([]string{"-L my data", "-m", "1", "--label x"})
	if want := []string{"-L", "my data", "-m", "1", "--label", "x"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
