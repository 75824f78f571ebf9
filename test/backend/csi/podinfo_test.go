//go:build backends

package csi

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

func TestAClaimHasItsOwnFlags(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.create("db", volume.Spec{})
	mount, err := r.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "strict", MountSpec: volume.MountSpec{NoExec: true, NoSuid: true, NoDev: true}})
	must(t, err)
	const all = unix.ST_NOEXEC | unix.ST_NOSUID | unix.ST_NODEV
	for path, flags := range map[string]int64{mount.Path: all, r.mount("db", "plain"): 0} {
		var usage unix.Statfs_t
		must(t, unix.Statfs(path, &usage))
		want(t, "flags", usage.Flags&all, flags)
	}
	_, sent := r.backend.State().Published["csi.storage.k8s.io/pod.name"]
	want(t, "pod information without podInfo", sent, false)
}

func TestPodInformation(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{AnyContext: true})
	r.config.PodInfo = true
	r.open()
	r.create("db", volume.Spec{})
	wantPod := func(pairs ...string) {
		t.Helper()
		for _, pair := range pairs {
			key, value, _ := strings.Cut(pair, "=")
			want(t, key, r.backend.State().Published["csi.storage.k8s.io/"+key], value)
		}
	}
	labels := map[string]string{"agent": "a", "pod.namespace": "shop", "pod.name": "other"}
	mount, err := r.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "web", Labels: labels})
	must(t, err)
	write(t, mount.Path, "kept")
	wantPod("pod.name=web", "pod.namespace=shop", "pod.labels.agent=a", "serviceAccount.name=default", "ephemeral=false")
	wantError(t, errorOf(r.tryMount("db", "batch")), volume.ErrConflict, "workload web")
	r.reboot()
	r.recover()
	wantData(t, mount.Path, "kept")
	wantPod("pod.name=web", "pod.namespace=shop")

	// One Sync hands the volume over, with no release in between.
	_, err = r.Sync(t.Context(), manager.SyncRequest{Labels: map[string]string{"agent": "a"}, Claims: []manager.SetUpRequest{
		{Volume: "db", Workload: "batch", Labels: map[string]string{"agent": "a"}},
	}})
	must(t, err)
	wantPod("pod.name=batch", "pod.namespace=default")
	r.unmount("db", "batch")
	r.destroy("db")
}
