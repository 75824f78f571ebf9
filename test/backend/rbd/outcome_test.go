//go:build backends && ceph

package rbd_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestRefusalsHaveNoEffect(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	n.store(v, "kept")
	wantRefusal := func(err, class error) {
		t.Helper()
		wantError(t, err, class)
		wantError(t, err, volume.ErrNoEffect)
		if now, err := n.validate(v.Spec, v.Handle); err != nil || now.Size != v.Size {
			t.Fatalf("after a refusal the volume is %+v, %v", now, err)
		}
	}
	expand := func(n *node, size int64) error {
		_, err := n.Expand(t.Context(), volume.ExpandRequest{Volume: v, Size: size})
		return err
	}

	wantRefusal(expand(n, 1<<60), volume.ErrInvalid)

	reader := n.with(c.addUser("looker", "profile rbd", "profile rbd-read-only pool=rbd"))
	wantRefusal(expand(reader, 32*mib), volume.ErrInvalid)
	wantRefusal(reader.delete(v), volume.ErrInvalid)

	_, leave := inspect(t, c.Ceph).open(v, true)
	wantRefusal(n.delete(v), volume.ErrInUse)
	leave()

	snapshot := n.snapshot(v)
	wantRefusal(n.delete(v), volume.ErrInUse)
	must(t, n.DeleteSnapshot(t.Context(), volume.DeleteSnapshotRequest{Snapshot: snapshot}))
	n.wantStored(v, "kept")
	must(t, n.delete(v))
}

// A clone shows its parent where it has no data, and librbd can be told to skip
// the discard of less than an object.
func TestDeviceWipeOfAClone(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	source := n.provision(volume.ProvisionRequest{Size: mib})
	n.store(source, strings.Repeat("x", mib))
	v := n.provision(volume.ProvisionRequest{Size: mib, Clone: &source})
	image, leave := c.open(v, true)
	must(t, image.SetMetadata("conf_rbd_skip_partial_discard", "true"))
	must(t, image.SetMetadata("conf_rbd_discard_granularity_bytes", "4194304"))
	leave()

	device := n.connect(volume.ConnectRequest{Volume: v})
	must(t, n.Wipe(t.Context(), volume.WipeRequest{Volume: v, Device: device}))
	n.disconnect(v)
	data, err := os.ReadFile(n.connect(volume.ConnectRequest{Volume: v}).Path)
	if err != nil || !bytes.Equal(data, make([]byte, mib)) {
		t.Fatalf("a wipe left %d of %d bytes: %v", bytes.Count(data, []byte("x")), len(data), err)
	}
	n.wantStored(source, "xxxx")
}

func TestLongCopy(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	// A test holds a copy at its start by sending to gate.
	n, gate := c.node("a"), make(chan chan struct{}, 1)
	n.host.Observe = func(e volume.Event) {
		if e.Name == "FlattenImage" && !e.Done && len(gate) > 0 {
			<-<-gate
		}
	}
	n = n.with(config(c.Ceph))
	source := n.provision(volume.ProvisionRequest{Size: 256 * mib})
	n.store(source, "before")
	for range 8 {
		parent := source
		source = n.provision(volume.ProvisionRequest{Size: parent.Size, Clone: &parent})
	}
	request := func(noWait bool) volume.ProvisionRequest {
		return volume.ProvisionRequest{Tags: newTags(), Size: source.Size, Clone: &source, NoWait: noWait}
	}
	hasParent := func(req volume.ProvisionRequest) bool {
		image, leave := c.open(volume.Volume{Handle: "rbd/berth-" + req.Tags.Token}, false)
		defer leave()
		_, err := image.GetParent()
		return err == nil
	}

	// The end of ctx stops librbd, and a repeat finishes the work.
	stopped := request(false)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := n.Provision(volume.WithProgress(ctx, func(volume.Progress) { cancel() }), stopped)
	wantError(t, err, context.Canceled)
	n.snapshot(volume.Volume{Tags: stopped.Tags}) // waits for the image's turn
	if errors.Is(err, volume.ErrNoEffect) || !hasParent(stopped) {
		t.Fatalf("after %q the copy went on, or passes for one that never began", err)
	}
	n.wantStored(n.provision(stopped), "before")

	// With NoWait the source is free while the copy runs.
	polled, hold := request(true), make(chan struct{})
	gate <- hold
	for range 2 {
		_, err = n.tryProvision(polled)
		wantError(t, err, volume.ErrInProgress)
	}
	n.store(source, "later!")
	close(hold)
	var made volume.Volume
	testenv.Eventually(t, "the copy ends", func() bool {
		made, err = n.tryProvision(polled)
		return !errors.Is(err, volume.ErrInProgress)
	})
	must(t, err)
	n.wantStored(made, "before")
	if hasParent(stopped) || hasParent(polled) {
		t.Fatal("a finished copy was not flattened")
	}

	// A copy that is given up leaves nothing.
	abandoned := request(true)
	_, err = n.tryProvision(abandoned)
	wantError(t, err, volume.ErrInProgress)
	must(t, n.delete(volume.Volume{Tags: abandoned.Tags}))
	if left := c.objects(abandoned.Tags.Token); len(left) > 0 {
		t.Fatal("left", left)
	}
}
