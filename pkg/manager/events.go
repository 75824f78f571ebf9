package manager

import (
	"context"
	"iter"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/store"
)

// WithCaller returns a context that says who is asking, for [Manager.Events]. Door
// is the way that the calls came in, such as "docker" or your program's name, and
// caller is the user or the client behind it.
func WithCaller(ctx context.Context, door, caller string) context.Context {
	return store.WithCaller(ctx, door, caller)
}

// Events yields what was done on this node, oldest first. It keeps the last few megabytes.
func (m *Manager) Events(ctx context.Context, request EventsRequest) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for event, err := range m.store.History.Read(ctx, request.Follow) {
			if (err != nil || request.Volume == "" || request.Volume == event.Volume) && !yield(Event(event), err) {
				return
			}
		}
	}
}

// EventsRequest is the argument of [Manager.Events].
type EventsRequest struct {
	// Volume, if set, selects the events of that name, whether or not it still exists.
	Volume string `json:"volume,omitempty"`
	// Follow goes on with new events until the context ends.
	Follow bool `json:"follow,omitempty"`
}

// Event is one entry of a node's history: something that was done, or tried. It
// holds no secret. For metrics and traces, see [Config.Observe].
type Event struct {
	Time   time.Time `json:"time"`
	Volume string    `json:"volume,omitempty"`
	// Action is the name of a call, such as "SetUp". It may also be "Purge" (a deleted
	// volume's time was up), "Fence" (this node cut another off) or "Lost" (another node
	// took the volume).
	Action string `json:"action"`
	Detail string `json:"detail,omitempty"`
	// Door and Caller come from [WithCaller]. The door of scheduled work is "timer".
	Door   string `json:"door,omitempty"`
	Caller string `json:"caller,omitempty"`
	// Error is empty if it succeeded.
	Error string `json:"error,omitempty"`
}
