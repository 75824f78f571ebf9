package cli

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestPrintedFlagsGiveTheSameRequest(t *testing.T) {
	want := manager.ProvisionRequest{Class: "c", Plugin: "p", Size: 1<<30 + 512, FromSnapshot: "s", Clone: "v", Options: manager.Options{
		Spec: volume.Spec{
			Block: true, FS: "xfs", Access: volume.MultiNodeReaderOnly,
			MountOptions: volume.MountOptions{"noatime", `context="a,b"`}, MkfsOptions: []string{"-m", "crc=1"},
			Parameters: map[string]string{"a": "b=c, d", "empty": ""},
			Secrets:    volume.SecretRefs{Provision: "one", ExpandNode: "ns/two"},
			Layer:      volume.LayerSpec{Name: "luks", Secret: "ns/key"},
		},
		SubPath: "my data", Owner: &volume.Owner{}, Mode: new(uint32(0o2750)), Labels: map[string]string{"app": "a, b"},
		Policy: manager.Policy{Protect: true, Retain: true, KeepDeleted: 70 * time.Hour, Failover: 90 * time.Second, SnapshotEvery: 10 * time.Minute, SnapshotKeep: 3},
	}}
	words := options.Flags(want)
	for _, option := range options.All {
		if option.Name != "" && !slices.Contains(words, "--"+option.Name) {
			t.Errorf("--%s is not among %q", option.Name, words)
		}
	}
	var got manager.ProvisionRequest
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	optionFlags(flags, &got, func(options.Option) bool { return true })
	if err := flags.Parse(words); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q gave %+v, %v", words, got, err)
	}
	if words := options.Flags(manager.ProvisionRequest{}); len(words) > 0 {
		t.Errorf("an empty request has the flags %q", words)
	}
}
