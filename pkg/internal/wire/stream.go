package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

const (
	// LinesType is the media type of a stream with one JSON object to a line.
	LinesType = "application/x-ndjson"
	// ImageType is the media type of a disk image in frames.
	ImageType = "application/vnd.berth.image"
)

// LastLine ends a stream of lines that has failed.
type LastLine struct {
	Failure *Failure `json:"failure"`
}

type stoppingKey struct{}

// WithStopping gives a server's requests a context that ends when it begins to stop.
func WithStopping(ctx, stopping context.Context) context.Context {
	return context.WithValue(ctx, stoppingKey{}, stopping)
}

// UntilStopping is for a stream with no end of its own, which a server would wait for in vain.
func UntilStopping(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if stopping, ok := ctx.Value(stoppingKey{}).(context.Context); ok {
		stop := context.AfterFunc(stopping, cancel)
		context.AfterFunc(ctx, func() { stop() })
	}
	return ctx, cancel
}

// frame is the big-endian header of Length bytes of an image. With no bytes, it ends
// an image of Offset bytes. At failureOffset, its bytes are a [Failure].
type frame struct {
	Offset int64
	Length uint32
}

const failureOffset = -1

// WriteChunk writes one step of an image, which is a chunk or its error.
func WriteChunk(w io.Writer, chunk sparse.Chunk, failure error) error {
	if failure != nil {
		text, _ := json.Marshal(NewFailure(failure)) // plain data
		chunk = sparse.Chunk{Offset: failureOffset, Data: text}
	} else if chunk.Offset < 0 {
		return WriteChunk(w, chunk, volume.Errorf(volume.ErrInvalid, "a part of the image has a negative offset"))
	}
	for {
		data := chunk.Data[:min(len(chunk.Data), sparse.MaxChunk)]
		if err := binary.Write(w, binary.BigEndian, frame{chunk.Offset, uint32(len(data))}); err != nil || len(data) == 0 {
			return err
		}
		if _, err := w.Write(data); err != nil || len(data) == len(chunk.Data) {
			return err
		}
		chunk = sparse.Chunk{Offset: chunk.Offset + int64(len(data)), Data: chunk.Data[len(data):]}
	}
}

// ReadImage returns the image that [WriteChunk] wrote. Its error is the sender's
// [Failure], a [sparse.ErrCutShort], or a [volume.ErrInvalid] for what is no frame.
func ReadImage(r io.Reader) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		buffer := make([]byte, sparse.MaxChunk)
		for {
			chunk, err := readChunk(r, buffer)
			if !yield(chunk, err) || len(chunk.Data) == 0 {
				return
			}
		}
	}
}

func readChunk(r io.Reader, buffer []byte) (sparse.Chunk, error) {
	var f frame
	err := binary.Read(r, binary.BigEndian, &f)
	switch {
	case err != nil:
	case f.Length > sparse.MaxChunk || f.Offset < failureOffset || f.Offset+int64(f.Length) < f.Offset:
		return sparse.Chunk{}, errNoFrame
	case f.Length == 0:
		// An HTTP server notices a client that hangs up only once the body has ended.
		if n, _ := io.ReadFull(r, buffer[:1]); n > 0 {
			return sparse.Chunk{}, errNoFrame
		}
	default:
		_, err = io.ReadFull(r, buffer[:f.Length])
	}
	if err != nil {
		return sparse.Chunk{}, fmt.Errorf("%w: %w", sparse.ErrCutShort, err)
	}
	if f.Offset == failureOffset {
		failure := new(Failure)
		if json.Unmarshal(buffer[:f.Length], failure) != nil {
			return sparse.Chunk{}, errNoFrame
		}
		return sparse.Chunk{}, failure
	}
	return sparse.Chunk{Offset: f.Offset, Data: buffer[:f.Length]}, nil
}

var errNoFrame = volume.Errorf(volume.ErrInvalid, "the image is not in the frames of %s, which openapi.yaml describes", ImageType)
