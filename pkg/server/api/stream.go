package api

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

// stream sends each item as it comes. An error that comes before any is an ordinary failure.
func stream[Item any](w *response, mediaType string, items iter.Seq2[Item, error], send func(Item, error) error) {
	w.Header().Set("Content-Type", mediaType)
	for item, err := range items {
		if !w.begun && err != nil {
			w.Header().Del("Content-Type")
			fail(w, err, nil)
			return
		} else if !w.begun {
			w.WriteHeader(http.StatusOK)
		}
		if send(item, err) != nil || err != nil {
			return
		}
		_ = http.NewResponseController(w.ResponseWriter).Flush() // the next write meets any failure
	}
}

// lines serves a sequence as one JSON object to a line.
func lines[Request, Item any](method func(context.Context, Request) iter.Seq2[Item, error]) http.HandlerFunc {
	return route(func(ctx context.Context, w *response, request Request) {
		ctx, cancel := wire.UntilStopping(ctx)
		defer cancel()
		items := func(yield func(Item, error) bool) {
			for item, err := range method(ctx, request) {
				if !yield(item, err) {
					return
				}
			}
			// A client that is still there must not take the server's end for the sequence's.
			if errors.Is(ctx.Err(), context.Canceled) {
				yield(*new(Item), volume.Errorf(volume.ErrUnavailable, "the agent is stopping: ask again when it is back"))
			}
		}
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		stream(w, wire.LinesType, items, func(item Item, err error) error {
			if err != nil {
				return encoder.Encode(wire.LastLine{Failure: wire.NewFailure(err)})
			}
			return encoder.Encode(item)
		})
	})
}

func export(m *manager.Manager) http.HandlerFunc {
	return route(func(ctx context.Context, w *response, request manager.ExportRequest) {
		stream(w, wire.ImageType, m.Export(ctx, request), func(chunk sparse.Chunk, err error) error { return wire.WriteChunk(w, chunk, err) })
	})
}

// lingerTime is how long a client that is still sending an image gets to read its refusal.
const lingerTime = 2 * time.Second

// provision also takes a request that is one line, followed by an image.
func provision(m *manager.Manager) http.HandlerFunc {
	plain := call(m.Provision)
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Content-Type") != wire.ImageType {
			plain(w, r)
			return
		}
		// A writer that lacks these controls has no deadline to lift either.
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Connection", "close")
		defer func() {
			_, _ = control.Flush(), control.SetReadDeadline(time.Now().Add(lingerTime))
			_, _ = io.Copy(io.Discard, r.Body)
		}()
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel() // before the rest of the body is thrown away

		var request manager.ProvisionRequest
		body := bufio.NewReaderSize(r.Body, 1<<20)
		line, err := body.ReadSlice('\n')
		if err != nil {
			err = volume.Errorf(volume.ErrInvalid, "the request must be one line of at most 1 MiB, followed by the image")
		} else {
			err = httpio.Unmarshal(line, &request)
		}
		if err != nil {
			fail(w, err, nil)
			return
		}
		_ = control.SetReadDeadline(time.Time{})
		request.FromImage = wire.ReadImage(body)
		run(w, r.WithContext(ctx), func(ctx context.Context, w *response) { w.reply(m.Provision(ctx, request)) })
	}
}
