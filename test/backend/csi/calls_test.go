//go:build backends

package csi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

func TestPassingFailuresAreRetriedAndOthersAreNot(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.config.RetryFor = time.Hour
	r.open()
	v := volume.Volume{Handle: "gone"}
	for code, class := range map[codes.Code]error{
		codes.Unavailable: nil, codes.DeadlineExceeded: nil, codes.Aborted: nil,
		codes.InvalidArgument: volume.ErrInvalid, codes.Unimplemented: volume.ErrUnsupported, codes.PermissionDenied: volume.ErrInvalid,
		codes.FailedPrecondition: volume.ErrInUse, codes.NotFound: volume.ErrUnavailable, codes.Internal: volume.ErrUnavailable,
	} {
		before := r.count("DeleteVolume")
		r.backend.Inject(csistate.Fault{Method: "DeleteVolume", Action: csistate.FailBefore, Code: code, Times: 2})
		err := r.plugin.Delete(t.Context(), volume.DeleteRequest{Volume: v})
		if class == nil {
			must(t, err)
			want(t, "attempts after "+code.String(), r.count("DeleteVolume")-before, 3)
		} else {
			wantError(t, err, class, code.String())
			want(t, "attempts after "+code.String(), r.count("DeleteVolume")-before, 1)
		}
		r.backend.Heal()
	}
}

func TestRetriesAndTimeoutsEndWithoutADeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.config.Timeout = 2 * time.Second
	r.open()
	for _, fault := range []csistate.Fault{{Action: csistate.FailBefore, Code: codes.Unavailable}, {Action: csistate.Hang}} {
		fault.Method = "DeleteVolume"
		r.backend.Inject(fault)
		err := r.plugin.Delete(context.Background(), volume.DeleteRequest{Volume: volume.Volume{Handle: "gone"}})
		wantError(t, err, volume.ErrUnavailable, "")
		if errors.Is(err, volume.ErrNoEffect) && r.count("DeleteVolume") > 0 && strings.Contains(err.Error(), "DeleteVolume") {
			t.Fatalf("%v is marked as having had no effect", err)
		}
		r.backend.Heal()
	}
}

func TestARefusedLoginDoesNotLoseAnUncertainVolume(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.backend.Inject(
		csistate.Fault{Method: "CreateVolume", Action: csistate.FailAfter, Times: 1},
		csistate.Fault{Method: "CreateVolume", Action: csistate.FailBefore, Code: codes.Unauthenticated},
	)
	for _, name := range []string{"create", "create", "delete"} {
		wantError(t, actions[name](t.Context(), r.Manager), nil, "CreateVolume")
	}
	r.backend.Heal()
	r.destroy("new")
}

func TestOneCallPerVolumeIsInFlight(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	made := r.create("db", volume.Spec{})
	r.create("other", volume.Spec{})
	global := r.globalOf("db")
	v := volume.Volume{Name: "db", Handle: made.Handle}
	r.backend.Inject(csistate.Fault{Method: "NodeUnpublishVolume", Action: csistate.Hang, Times: 1})
	done := make(chan error)
	go func() { done <- r.tryUnmount("db", "web") }()
	r.awaitCall("NodeUnpublishVolume", 1)

	stats, err := r.plugin.Stats(t.Context(), volume.StatsRequest{Volume: v, Global: global})
	must(t, err)
	want(t, "the health meanwhile", stats.Health, volume.Healthy)
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = r.plugin.Validate(impatient, volume.ValidateRequest{Volume: v})
	wantError(t, err, context.DeadlineExceeded, "waiting for another CSI call")
	go func() {
		_, err := r.plugin.Validate(t.Context(), volume.ValidateRequest{Volume: v})
		done <- err
	}()
	r.mount("other", "web")
	r.unmount("other", "web")

	r.backend.Heal()
	must(t, errors.Join(<-done, <-done))
	r.destroy("db", "other")
}

func TestCallsAreObserved(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.create("db", volume.Spec{})
	tally := func() string {
		var pending, finished, failed, cancelled int
		_, events := r.read()
		for _, e := range events {
			if e.Kind != volume.EventBackend || e.Name != "NodeStageVolume" || e.Plugin != "csi" || e.Volume != "db" {
				continue
			}
			if !e.Done {
				pending++
				continue
			}
			switch pending--; {
			case e.Duration <= 0:
				t.Errorf("%+v was not timed", e)
			case e.Err == nil:
				finished++
			case errors.Is(e.Err, context.Canceled):
				cancelled++
			default:
				failed++
			}
		}
		return fmt.Sprint(pending, finished, failed, cancelled)
	}
	wantError(t, r.interrupt("NodeStageVolume", csistate.FailBefore, actions["mount"]), nil, "")
	wantError(t, r.interrupt("NodeStageVolume", csistate.Hang, actions["mount"]), context.Canceled, "")
	r.backend.Inject(csistate.Fault{Method: "NodeStageVolume", Action: csistate.Hang})
	next, done := r.count("NodeStageVolume")+1, make(chan error)
	go func() { done <- actions["mount"](t.Context(), r.Manager) }()
	r.awaitCall("NodeStageVolume", next)
	want(t, "pending, finished, failed, cancelled", tally(), "1 0 1 1")
	r.backend.Heal()
	must(t, <-done)
	want(t, "pending, finished, failed, cancelled", tally(), "0 1 1 1")
	r.unmount("db", "web")
	r.destroy("db")
}

func TestEachCallGetsItsSecretAndNoSecretGetsOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	spec := volume.Spec{MountOptions: volume.MountOptions{"commit=31337"}, Parameters: map[string]string{"pool": "ssd", "csi.storage.k8s.io/fstype": "ext4"}}
	for _, purpose := range []string{"provisioner", "controller-publish", "node-stage", "node-publish", "controller-expand", "node-expand", "snapshotter"} {
		spec.Parameters["csi.storage.k8s.io/"+purpose+"-secret-name"] = purpose
		spec.Parameters["csi.storage.k8s.io/"+purpose+"-secret-namespace"] = "storage"
	}
	var told []string
	// Each fails once first, with an error that quotes the request.
	failThenDo := func(do action, methods ...string) {
		for _, method := range methods {
			err := r.interrupt(method, csistate.FailBefore, do)
			wantError(t, err, nil, "[redacted]")
			told = append(told, err.Error(), fmt.Sprint(r.List(t.Context(), manager.ListRequest{})))
		}
		must(t, do(t.Context(), r.Manager))
	}
	failThenDo(provision(manager.ProvisionRequest{Name: "db", Size: size, Options: manager.Options{Spec: spec}}), "CreateVolume")
	want(t, "the filesystem", r.get("db").FS, "ext4")
	failThenDo(func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Expand(ctx, manager.ExpandRequest{Volume: "db", Size: 2 * size})
		return err
	}, "ControllerExpandVolume")
	failThenDo(actions["mount"], up...)
	failThenDo(actions["snapshot"], "CreateSnapshot")
	failThenDo(actions["delete snapshot"], "DeleteSnapshot")
	failThenDo(actions["unmount"], "ControllerUnpublishVolume")
	r.destroy("db")

	got := r.backend.State().Secrets
	for purpose, methods := range map[string][]string{
		"provisioner":        {"CreateVolume", "DeleteVolume"},
		"snapshotter":        {"CreateSnapshot", "DeleteSnapshot"},
		"controller-publish": {"ControllerPublishVolume", "ControllerUnpublishVolume"},
		"node-stage":         {"NodeStageVolume"},
		"node-publish":       {"NodePublishVolume"},
		"controller-expand":  {"ControllerExpandVolume"},
		"node-expand":        {"NodeExpandVolume"},
	} {
		for _, method := range methods {
			want(t, "the secret of "+method, got[method]["password"], password+"storage/"+purpose)
		}
	}
	log, events := r.read()
	for _, text := range slices.Concat(told, []string{log, fmt.Sprint(events)}) {
		if strings.Contains(text, password) || strings.Contains(text, "commit=") {
			t.Fatalf("a secret or a mount option got out: %s", text)
		}
	}
	state, err := os.ReadFile(filepath.Join(r.root, "state.db"))
	must(t, err)
	want(t, "the state holds the secret", strings.Contains(string(state), password), false)

	_, err = r.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Size: size, Options: manager.Options{Spec: volume.Spec{Secrets: volume.SecretRefs{Provision: "absent"}}}})
	wantError(t, err, volume.ErrInvalid, "no secret absent")
}
