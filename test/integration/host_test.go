package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// recorder keeps what the Observe hook is given.
type recorder struct {
	mu     sync.Mutex
	events []volume.Event
}

func (r *recorder) attach(n *loopnode.Node) {
	n.Config.Observe = func(event volume.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, event)
	}
}

// take returns the events since its last call.
func (r *recorder) take() (events []volume.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	events, r.events = r.events, nil
	return events
}

func finished(events []volume.Event, kind volume.EventKind) []volume.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e volume.Event) bool { return !e.Done || e.Kind != kind })
}

func TestObserve(t *testing.T) {
	var recorded recorder
	n, faults := faultyNode(t, recorded.attach)
	n.Create("db")
	recorded.take()
	n.Mount("db", "w")
	events := recorded.take()
	want(t, "first event", testenv.Describe(events[0]), "before operation SetUp")
	want(t, "last event", testenv.Describe(events[len(events)-1]), "after operation SetUp")
	open := 0
	for _, event := range events {
		if open++; event.Done {
			open -= 2
		}
	}
	want(t, "events without an end", open, 0)
	var calls []string
	for _, event := range finished(events, volume.EventPlugin) {
		if slices.Contains([]string{"Connect", "Format", "MountDevice", "SetUp"}, event.Name) {
			calls = append(calls, event.Name)
			if event.Plugin != "loop" || event.Volume != "db" || event.Duration <= 0 || event.Err != nil {
				t.Errorf("the event %+v is incomplete", event)
			}
		}
	}
	want(t, "plugin calls", strings.Join(calls, " "), "Connect Format MountDevice SetUp")

	faults.set("SetUp", "db", refuse)
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "second"))), errInjected)
	events = recorded.take()
	for _, kind := range []volume.EventKind{volume.EventPlugin, volume.EventOperation} {
		want(t, "an error in an event of kind "+string(kind), slices.ContainsFunc(finished(events, kind), func(e volume.Event) bool { return errors.Is(e.Err, errInjected) }), true)
	}
}

func TestRunRestoresAndRetries(t *testing.T) {
	n, faults := faultyNode(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	n.PowerOff()
	n.Start()
	faults.loseReply("Connect", "db")
	ctx, cancel := context.WithCancel(n.Ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- n.Run(ctx) }()
	testenv.Eventually(t, "the claim is restored", func() bool { return n.Show("db").State == manager.StateInUse })
	wantData(t, path, "db")

	// Run ends the claim of a process that has gone, and then a release that was held up.
	job := exec.Command("sleep", "600")
	stop := start(t, job)
	n.Claim(manager.SetUpRequest{Volume: "db", Workload: "job", Until: manager.UntilExit, PID: job.Process.Pid})
	n.Unmount("db", "w")
	device := open(t, n.Show("db").Device, os.O_RDONLY)
	refusals := faults.count("Disconnect", "db")
	stop()
	testenv.Eventually(t, "the release is retried", func() bool { return refusals.Load() > 1 })
	check(t, device.Close())
	testenv.Eventually(t, "the release ends", func() bool { return n.Show("db").State == manager.StateCreated })
	n.WantHeld(0, 0)

	cancel()
	if err := await(t, n, done); !errors.Is(err, context.Canceled) {
		check(t, err)
	}
}

func TestOneProcessOwnsARoot(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	config := n.Settings()
	config.NoWait = true
	wantError(t, failure(manager.Open(n.Ctx, config)), volume.ErrInUse)
	wantError(t, failure(manager.Rebuild(n.Ctx, config)), volume.ErrInUse)
	n.Stop()
	wantData(t, path, "db")
}

func TestNodeChecks(t *testing.T) {
	n := loopnode.New(t)
	flagged := func(checks []volume.Check, word string) bool {
		return slices.ContainsFunc(checks, func(c volume.Check) bool {
			return c.Status != volume.CheckOK && strings.Contains(c.Name+c.Detail, word)
		})
	}
	result, err := n.CheckNode(n.Ctx, manager.CheckNodeRequest{})
	check(t, err)
	for _, word := range []string{"kernel", "loop", "ext4", "propagation"} {
		want(t, "there is a check of "+word, strings.Contains(strings.ToLower(fmt.Sprint(result.Checks)), word), true)
	}
	if slices.ContainsFunc(result.Checks, func(c volume.Check) bool { return c.Status == volume.CheckFailed }) || flagged(result.Checks, "mkfs.ext4") {
		t.Fatalf("a node that runs these tests got %+v", result.Checks)
	}

	// The function needs no turn at the root, and makes none.
	config := n.Settings()
	config.Root += "-unused"
	result, err = manager.CheckNode(n.Ctx, config)
	check(t, err)
	want(t, "checks without a root", len(result.Checks) > 0, true)
	wantAbsent(t, config.Root)
}

func TestListPlugins(t *testing.T) {
	n := loopnode.New(t)
	result, err := n.ListPlugins(n.Ctx, manager.ListPluginsRequest{})
	check(t, err)
	want(t, "plugins", len(result.Plugins), 1)
	plugin := result.Plugins[0]
	want(t, "healthy", plugin.Healthy, true)
	// Were one missing, TestLoopConforms would leave out its case.
	for _, ability := range []volume.Capability{
		volume.CanProvision, volume.CanDelete, volume.CanList, volume.CanCapacity, volume.CanBlock, volume.CanExpand,
		volume.CanExpandOnline, volume.CanSnapshot, volume.CanClone, volume.CanWipe, volume.CanRepair, volume.CanStats,
	} {
		want(t, "loop has "+string(ability), slices.Contains(plugin.Capabilities, ability), true)
	}
}

func TestPromise8MountOptionsStayOutOfLogsAndReplies(t *testing.T) {
	const secret = "hunter2"
	var log bytes.Buffer
	n := loopnode.New(t, func(n *loopnode.Node) {
		n.Config.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	spec := volume.Spec{MountOptions: []string{"password=" + secret}}
	_, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: size, Options: options(spec)})
	if err == nil {
		_, err = n.SetUp(n.Ctx, claim("db", "w"))
	}
	wantError(t, err, volume.ErrInvalid)
	replies, jsonErr := json.Marshal(n.Volumes())
	check(t, jsonErr)
	n.Stop()
	if text := err.Error() + string(replies) + log.String(); strings.Contains(text, secret) {
		t.Fatalf("the option's value is in:\n%s", text)
	}
}
