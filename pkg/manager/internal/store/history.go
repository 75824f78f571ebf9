package store

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/volume"
)

// History is the node's record of what was done: two files of JSON lines, the older of
// which is dropped when the newer is full. It is never synced, and a failure to write
// it fails nothing, so a power cut or a full disk can lose its last entries.
type History struct {
	path string
	// recent has the newest entry, for those who follow.
	recent *sched.Board[record.Event]

	mu   sync.Mutex
	file *os.File
	size int64
	last time.Time
}

const historyFileSize = 2 << 20

func newHistory(path string) *History {
	h := &History{path: path, recent: sched.NewBoard[record.Event]()}
	h.recent.Post("", &record.Event{})
	h.recent.Open()
	return h
}

type callerKey struct{}

// WithCaller returns a context whose work is put down to a door and a caller.
func WithCaller(ctx context.Context, door, caller string) context.Context {
	return context.WithValue(ctx, callerKey{}, record.Event{Door: door, Caller: caller})
}

// Add notes an action on a volume, and how it went.
func (h *History) Add(ctx context.Context, name, action, detail string, err error) {
	event, _ := ctx.Value(callerKey{}).(record.Event)
	if event.Volume, event.Action, event.Detail = name, action, fmt.Sprintf("%.1000s", detail); err != nil {
		event.Error = fmt.Sprintf("%.1000s", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if event.Time = time.Now().Round(0); !event.Time.After(h.last) { // followers tell entries apart by their time
		event.Time = h.last.Add(1)
	}
	if h.last = event.Time; h.size >= historyFileSize {
		_, _ = h.file.Close(), os.Rename(h.path, h.path+".old")
		h.file = nil
	}
	line, _ := json.Marshal(event) // plain data
	if h.file == nil {
		h.file, _ = os.OpenFile(h.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		h.size, _ = h.file.Seek(0, io.SeekEnd)
	}
	// The line break comes first, so that a torn entry does not take the next one with it.
	n, _ := h.file.Write(append([]byte{'\n'}, line...))
	h.size += int64(n)
	h.recent.Post("", &event)
}

// Read yields the entries, oldest first. With follow it goes on until ctx ends or the store closes.
func (h *History) Read(ctx context.Context, follow bool) iter.Seq2[record.Event, error] {
	return func(yield func(record.Event, error) bool) {
		var seen time.Time
		started := false
		for update, err := range h.recent.Follow(ctx) {
			if err != nil {
				yield(record.Event{}, err)
				return
			}
			events := []record.Event{*update.Value}
			if !started || update.Missed {
				events = h.stored()
			}
			since := seen
			for _, event := range events {
				if event.Time.After(since) {
					if seen = event.Time; !yield(event, nil) {
						return
					}
				}
			}
			if started = true; !follow {
				return
			}
		}
	}
}

func (h *History) stored() (events []record.Event) {
	h.mu.Lock()
	older, _ := os.ReadFile(h.path + ".old")
	newer, _ := os.ReadFile(h.path)
	h.mu.Unlock()
	for line := range bytes.Lines(append(older, newer...)) {
		var event record.Event
		if json.Unmarshal(line, &event) == nil {
			events = append(events, event)
		}
	}
	return events
}

func (h *History) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.file.Close() // and stays so, for the root is no longer this process's
	h.size = 0
	h.recent.Fail(volume.Errorf(volume.ErrUnavailable, "the manager is closed"))
}
