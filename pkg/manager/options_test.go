package manager

import (
	"context"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// optionsSpy is a fake that notes the options of its last global mount.
type optionsSpy struct {
	*fake
	last *[]string
}

func (s optionsSpy) MountDevice(ctx context.Context, r volume.MountDeviceRequest) (volume.GlobalMount, error) {
	*s.last = r.Volume.MountOptions
	return s.fake.MountDevice(ctx, r)
}

func TestAClaimsMountOptionsLastAsLongAsTheMount(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	var last []string
	spy := func() {
		n.must(n.Close())
		n.config.Plugins = []volume.Plugin{optionsSpy{n.plugin, &last}}
		m, err := Open(t.Context(), n.config)
		n.must(err)
		n.Manager, last = m, nil
	}
	claim := func(workload string, options ...string) error {
		return second(n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: workload, MountOptions: options}))
	}
	want := func(options ...string) {
		t.Helper()
		if !slices.Equal(last, options) {
			t.Errorf("it was mounted with %q, want %q", last, options)
		}
	}
	n.create("db")
	n.must(second(n.Update(t.Context(), UpdateRequest{Volume: "db", MountOptions: &[]string{"own"}})))
	spy()
	n.must(claim("a", "sync"))
	want("sync")
	wantClass(t, claim("a"), volume.ErrConflict)
	wantClass(t, claim("b", "noatime"), volume.ErrConflict)
	n.must(claim("b"))

	n.reboot()
	spy()
	n.recoverAll()
	want("sync")
	n.unmount("db", "a")
	n.unmount("db", "b")
	n.must(claim("c"))
	want("own")
}
