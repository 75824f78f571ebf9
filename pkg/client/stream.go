package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"

	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/util/sparse"
)

// Watch calls [manager.Manager.Watch]. If the agent stops, or drops a reader that has
// stalled, the sequence ends with a [volume.ErrUnavailable]: watch again.
func (c *Client) Watch(ctx context.Context, req manager.WatchRequest) iter.Seq2[manager.Change, error] {
	return lines[manager.Change](ctx, c, "Watch", req, true)
}

// Events calls [manager.Manager.Events].
func (c *Client) Events(ctx context.Context, req manager.EventsRequest) iter.Seq2[manager.Event, error] {
	return lines[manager.Event](ctx, c, "Events", req, req.Follow)
}

// Export calls [manager.Manager.Export]. The image's holes do not travel.
func (c *Client) Export(ctx context.Context, req manager.ExportRequest) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		err := c.stream(ctx, "Export", req, func(body io.Reader) error {
			for chunk, err := range wire.ReadImage(body) {
				if errors.Is(err, sparse.ErrCutShort) {
					return c.explain(ctx, err)
				} else if err != nil || !yield(chunk, nil) {
					return err
				}
			}
			return nil
		})
		if err != nil {
			yield(sparse.Chunk{}, err)
		}
	}
}

// stream passes the body of a reply that is no failure to read.
func (c *Client) stream(ctx context.Context, method string, request any, read func(io.Reader) error) error {
	return c.exchange(ctx, method, request, func(response *http.Response) error {
		if response.StatusCode != http.StatusOK {
			return readReply(ctx, c, response, new(struct{}))
		}
		return read(response.Body)
	})
}

// lines yields the items of a stream. For an endless one, the end of ctx is no error.
func lines[Item any](ctx context.Context, c *Client, method string, request any, endless bool) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		err := c.stream(ctx, method, request, func(body io.Reader) error {
			for decoder := json.NewDecoder(body); ; {
				var line json.RawMessage
				if err := decoder.Decode(&line); errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return c.explain(ctx, err)
				}
				var last wire.LastLine
				var item Item
				if json.Unmarshal(line, &last) == nil && last.Failure != nil {
					return last.Failure
				} else if err := json.Unmarshal(line, &item); err != nil || !yield(item, nil) {
					return c.understood(err)
				}
			}
		})
		if err != nil && (!endless || ctx.Err() == nil) {
			yield(*new(Item), err)
		}
	}
}

// provisionFrom sends the request as a line, and then its image.
func (c *Client) provisionFrom(ctx context.Context, req manager.ProvisionRequest) (v manager.Volume, err error) {
	if c.agent.Root == "" { // the first release names no root, and would take the image for bad JSON
		return v, c.tooOld("volumes made from images")
	}
	line, err := encode(req)
	if err != nil {
		return v, err
	}
	image, sender := io.Pipe()
	defer sender.Close()
	// The transport waits for its read of the body, even once the call is cancelled.
	defer context.AfterFunc(ctx, func() { _ = sender.CloseWithError(ctx.Err()) })()
	go func() {
		defer sender.Close()
		for chunk, err := range req.FromImage {
			if wire.WriteChunk(sender, chunk, err) != nil || err != nil || len(chunk.Data) == 0 {
				return
			}
		}
	}()
	body := io.MultiReader(bytes.NewReader(append(line, '\n')), image)
	err = c.post(ctx, "Provision", wire.ImageType, body, func(response *http.Response) error {
		_ = sender.Close() // a refusal may come before the image's end
		return readReply(ctx, c, response, &v)
	})
	return v, err
}
