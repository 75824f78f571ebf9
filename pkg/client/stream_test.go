package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/api"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
	"github.com/berth-volumes/berth/util/sparse"
)

func TestWatchAndEventsBesideAHost(t *testing.T) {
	root, err := os.MkdirTemp("", "") // a socket's path must be short
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	m := memplugin.New().Open(t, manager.Config{Root: root})
	serving, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- api.Serve(serving, m) }()
	var c *client.Client
	check(t, retry.On(t.Context(), time.Minute, client.ErrNoAgent, func() (err error) {
		c, err = client.Open(t.Context(), client.Config{Address: filepath.Join(root, "berth.sock")})
		return err
	}))
	_, err = c.Provision(t.Context(), db)
	check(t, err)

	change, stopChanges := iter.Pull2(c.Watch(t.Context(), manager.WatchRequest{Volume: "db", Bookmark: true}))
	defer stopChanges()
	event, stopEvents := iter.Pull2(c.Events(t.Context(), manager.EventsRequest{Follow: true}))
	defer stopEvents()
	if got, err, _ := change(); err != nil || got.Volume.State != manager.StateCreated {
		t.Fatalf("got %+v, %v", got, err)
	}
	if got, err, _ := change(); err != nil || !got.Bookmark {
		t.Fatalf("got %+v, %v, want the bookmark", got, err)
	}
	if got, err, _ := event(); err != nil || got.Action != "Provision" || got.Door != "api" || !strings.HasPrefix(got.Caller, fmt.Sprint("uid ", os.Getuid())) {
		t.Fatalf("got %+v, %v", got, err)
	}

	// One workload's failure comes with its class, and with the other's mount.
	result, err := c.Sync(t.Context(), manager.SyncRequest{
		Labels: map[string]string{"agent": "test"},
		Claims: []manager.SetUpRequest{{Volume: "db", Workload: "web"}, {Volume: "absent", Workload: "job"}},
	})
	if !errors.Is(err, volume.ErrNotFound) || len(result.Failed) != 1 || !errors.Is(result.Failed[0].Err, volume.ErrNotFound) || result.Mounts[0].Path == "" {
		t.Fatalf("got %+v, %v", result, err)
	}
	for got := (manager.Change{}); got.Volume.State != manager.StateInUse; {
		got, err, _ = change()
		check(t, err)
	}
	if got, err, _ := event(); err != nil || got.Action != "SetUp" {
		t.Errorf("got %+v, %v", got, err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	for _, err := range c.Watch(ctx, manager.WatchRequest{}) {
		check(t, err) // the end of ctx is no error
	}
	stop()
	check(t, <-served)
	for more := true; err == nil && more; {
		_, err, more = change()
	}
	if _, statErr := os.Stat(filepath.Join(root, "berth.sock")); !errors.Is(err, volume.ErrUnavailable) || statErr == nil {
		t.Errorf("the host's end gave %v, and left the socket: %t", err, statErr == nil)
	}
}

func lastError[Item any](items iter.Seq2[Item, error]) (last error) {
	for _, last = range items {
		continue
	}
	return last
}

func TestStreamsKeepTheirErrors(t *testing.T) {
	m := memplugin.New().Open(t, manager.Config{})
	c, ctx := connect(t, api.New(m)), t.Context()
	_, err := m.Provision(ctx, db)
	check(t, err)
	watch, export := manager.WatchRequest{Volume: "a/b"}, manager.ExportRequest{Volume: "db"}
	sameError(t, "Watch", lastError(c.Watch(ctx, watch)), lastError(m.Watch(ctx, watch)))
	sameError(t, "Export", lastError(c.Export(ctx, export)), lastError(m.Export(ctx, export)))

	// The refusal comes while the client is still sending.
	endless := db
	endless.FromImage = func(yield func(sparse.Chunk, error) bool) {
		for chunk := (sparse.Chunk{Data: make([]byte, sparse.MaxChunk)}); yield(chunk, nil); {
			chunk.Offset += sparse.MaxChunk
		}
	}
	for range 20 {
		_, got := c.Provision(ctx, endless)
		_, want := m.Provision(ctx, endless)
		sameError(t, "Provision", got, want)
	}
	if _, err := c.SetUp(ctx, manager.SetUpRequest{Volume: "work", Workload: "w", Scratch: &endless}); !errors.Is(err, volume.ErrInvalid) {
		t.Errorf("a scratch volume from an image gave %v", err)
	}

	for _, err = range c.Watch(ctx, manager.WatchRequest{}) {
		_ = m.Close()
	}
	if !errors.Is(err, volume.ErrUnavailable) {
		t.Errorf("a manager that closes gave %v", err)
	}
}

func TestExportIsWholeOrFails(t *testing.T) {
	data := bytes.Repeat([]byte("berth"), sparse.MaxChunk/2) // more than a frame
	end := sparse.Chunk{Offset: 4 << 20}
	for want, finish := range map[error]func(io.Writer){
		nil:                   func(w io.Writer) { _ = wire.WriteChunk(w, end, nil) },
		volume.ErrFenced:      func(w io.Writer) { _ = wire.WriteChunk(w, end, volume.ErrFenced) },
		volume.ErrUnavailable: func(io.Writer) {},
		volume.ErrInvalid:     func(w io.Writer) { _, _ = w.Write(data[:100]) },
	} {
		c := stub(t, func(w http.ResponseWriter, _ *http.Request) {
			_ = wire.WriteChunk(w, sparse.Chunk{Offset: 512, Data: data}, nil)
			finish(w)
		})
		var got bytes.Buffer
		size, err := sparse.Stream(&got, c.Export(t.Context(), manager.ExportRequest{}))
		if !errors.Is(err, want) || !bytes.HasPrefix(got.Bytes()[512:], data) || err == nil && size != end.Offset {
			t.Errorf("got %d bytes and %v, want %v", size, err, want)
		}
	}
}
