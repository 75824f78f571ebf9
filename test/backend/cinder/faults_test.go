//go:build backends && ceph

package cinder_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

var rawBlock = volume.Spec{Block: true}

func TestDroppedRepliesDirect(t *testing.T) {
	t.Parallel()
	droppedReplies(t, newProject(t), "")
}

func TestKillsDirect(t *testing.T) {
	t.Parallel()
	kills(t, newProject(t), "")
}

// droppedReplies loses the reply to every request that changes something.
func droppedReplies(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	for _, request := range []string{createVolume, attachVolume, detachVolume, extendVolume, createSnapshot, deleteVolume} {
		n.proxy.inject(request, 1, dropReply)
	}
	if server == "" {
		n.proxy.inject(completeAttach, 1, dropReply)
	}
	id := n.create("dropped", rawBlock)
	p.wantVolumes("dropped", id)
	writeSynced(t, n.mount("dropped"))
	p.wantAttachments(id, 1)
	n.unmount("dropped")
	p.wantFree(id)

	must(n.Expand(ctx(t), manager.ExpandRequest{Volume: "dropped", Size: 2 * gib})).get(t)
	must(n.CreateSnapshot(ctx(t), manager.CreateSnapshotRequest{Volume: "dropped", Name: "snap"})).get(t)
	if size, all := p.volume(id).Size, p.snapshots(id); size != 2 || len(all) != 1 {
		t.Fatalf("the volume has %d GiB and the snapshots %+v, want 2 GiB and one", size, all)
	}
	must(n.DeleteSnapshot(ctx(t), manager.DeleteSnapshotRequest{Name: "snap"})).get(t)
	must(n.Delete(ctx(t), manager.DeleteRequest{Volume: "dropped"})).get(t)
	p.wantVolumes("dropped")
	n.proxy.heal(t)
}

// victimVar holds the job of a child process that is going to be killed.
const victimVar = "BERTH_TEST_VICTIM"

type victim struct {
	Setup setup
	Call  string
}

func runVictim(job string) int {
	var v victim
	ctx := context.Background()
	err := json.Unmarshal([]byte(job), &v)
	var m *manager.Manager
	if err == nil {
		m, err = manager.Open(ctx, v.Setup.managerConfig())
	}
	switch {
	case err != nil:
	case v.Call == "Provision":
		_, err = m.Provision(ctx, manager.ProvisionRequest{Name: "killed", Size: gib, Options: manager.Options{Spec: rawBlock}})
	case v.Call == "SetUp":
		_, err = m.SetUp(ctx, manager.SetUpRequest{Volume: "killed", Workload: "job"})
	default:
		_, err = m.TearDown(ctx, manager.TearDownRequest{Volume: "killed", Workload: "job"})
	}
	fmt.Println("not killed; the error is", err)
	return 1
}

// killAt runs a call in a child process, kills that when it has sent the
// request, and reopens the node. The request reaches the cloud only later, when
// recovery has had time to look for its effect in vain.
func (n *node) killAt(call, request string) (landed <-chan struct{}) {
	n.t.Helper()
	n.close()
	var output strings.Builder
	child := testenv.Self(setting(backendVar, backend), setting(victimVar, victim{n.setup, call}))
	child.Stdout, child.Stderr = &output, &output
	started, done := make(chan struct{}), make(chan struct{})
	n.proxy.inject(request, 1, func(_ http.ResponseWriter, _ *http.Request, forward func(http.ResponseWriter)) {
		defer close(done)
		<-started
		_ = child.Process.Kill()
		time.Sleep(time.Second)
		forward(httptest.NewRecorder())
	})
	check(n.t, child.Start())
	close(started)
	if err := child.Wait(); !testenv.Killed(err) {
		n.t.Fatalf("%s ended with %v: %s", call, err, &output)
	}
	n.open()
	return done
}

func kills(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	landed := n.killAt("Provision", createVolume)
	n.recover()
	id := n.create("killed", rawBlock)
	<-landed
	p.wantVolumes("killed", id)

	// The attachment is given up...
	landed = n.killAt("SetUp", attachVolume)
	n.unmount("killed")
	<-landed
	p.wantFree(id)

	// ...or finished.
	landed = n.killAt("SetUp", attachVolume)
	text := writeSynced(t, n.mount("killed"))
	<-landed
	p.wantAttachments(id, 1)

	landed = n.killAt("TearDown", detachVolume)
	n.recover()
	<-landed
	p.wantFree(id)
	wantText(t, n.mount("killed"), text)
	p.wantVolumes("killed", id)
}

func TestCancelledCreateIsDeleted(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "")
	impatient, cancel := context.WithCancel(ctx(t))
	defer cancel()
	landed := make(chan struct{})
	n.proxy.inject(createVolume, 1, func(_ http.ResponseWriter, _ *http.Request, forward func(http.ResponseWriter)) {
		defer close(landed)
		cancel()
		eventually(t, "Delete has searched in vain", func() bool { return n.proxy.count(searchVolumes) >= 3 })
		forward(httptest.NewRecorder())
	})
	tags := newTags("data")
	wantError(t, errorOf(n.plugin().Provision(impatient, volume.ProvisionRequest{Tags: tags, Size: gib})), context.Canceled)
	check(t, n.plugin().Delete(ctx(t), volume.DeleteRequest{Volume: volume.Volume{Tags: tags}}))
	<-landed
	p.wantVolumes("")
}

func TestOutageDirect(t *testing.T) {
	t.Parallel()
	outage(t, newProject(t), "")
}

// outage checks that a mounted volume does not need the cloud.
func outage(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	n.create("outage", rawBlock)
	text := writeSynced(t, n.mount("outage"))
	n.proxy.inject(".", always, refuse(http.StatusServiceUnavailable))
	defer n.proxy.heal(t)
	n.close()
	n.open().recover()
	wantText(t, n.mount("outage"), text)
}

func TestSilentCloud(t *testing.T) {
	t.Parallel()
	n := newProject(t).newNode("a", "")
	n.proxy.inject(searchVolumes, always, func(_ http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) { <-r.Context().Done() })
	config := n.config()
	config.RequestTimeout = 500 * time.Millisecond
	err := errorOf(n.pluginWith(config).Provision(ctx(t), volume.ProvisionRequest{Tags: newTags("data"), Size: gib}))
	wantError(t, err, volume.ErrUnavailable, "no answer from")
	wantError(t, err, volume.ErrNoEffect)
}

func TestRetries(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "").open()
	var limited, retried time.Time
	n.proxy.inject(signIn, 1, refuse(http.StatusServiceUnavailable))
	n.proxy.inject(searchVolumes, 2, refuse(http.StatusBadGateway))
	n.proxy.inject(createVolume, 1, func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		limited = time.Now()
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	n.proxy.inject(createVolume, 1, func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		retried = time.Now()
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	n.proxy.inject(createVolume, 1, failAfter(http.StatusInternalServerError))
	n.proxy.inject(attachVolume, 1, failAfter(http.StatusGatewayTimeout))
	id := n.create("data", rawBlock)
	n.mount("data")
	n.proxy.heal(t)
	if creates, attaches := n.proxy.count(createVolume), n.proxy.count(attachVolume); creates != 3 || attaches != 1 || retried.Sub(limited) < time.Second {
		t.Fatalf("got %d creates and %d attaches, and a retry after %s; want 3, 1 and a second or more", creates, attaches, retried.Sub(limited))
	}
	p.wantVolumes("", id)
	p.wantAttachments(id, 1)

	// A detachment that keeps failing is finished later.
	n.proxy.inject(detachVolume, always, refuse(http.StatusInternalServerError))
	if left := n.tryUnmount("data"); len(left) != 1 || !strings.Contains(left[0].Error, "500") {
		t.Fatalf("the release left %v, want the volume with Cinder's error", left)
	}
	p.wantAttachments(id, 1)
	n.proxy.heal(t)
	n.recover()
	p.wantFree(id)
	if entries, _ := os.ReadDir(n.setup.Root + "/plugins/cinder/unanswered"); len(entries) > 0 {
		t.Fatalf("markers are left: %v", entries)
	}
}
