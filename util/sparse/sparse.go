// Package sparse reads and writes disk images without their runs of zeros.
package sparse

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"
)

// Chunk is a part of an image. Its Data is valid only until the next one.
type Chunk struct {
	Offset int64
	Data   []byte
}

// Image yields the parts that are not zero, in order, and last a chunk with no data
// at the image's end. One that stops before that was cut short.
type Image = iter.Seq2[Chunk, error]

// Extent is a range of bytes.
type Extent struct{ Offset, Length int64 }

// MaxChunk is the most data that a chunk from this package has.
const MaxChunk = 1 << 20

// grain is the shortest run of zeros that is left out.
const grain = 64 << 10

var zeros [MaxChunk]byte

// Extents returns the parts of a regular file that are not holes.
func Extents(file *os.File) (extents []Extent, err error) {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return extents, nil
		} else if err != nil {
			return nil, err
		} else if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		extents = append(extents, Extent{start, end - start})
	}
}

// Read returns an image of the given size that is zero outside the extents.
func Read(from io.ReaderAt, size int64, extents []Extent) Image {
	return func(yield func(Chunk, error) bool) {
		buffer := newBuffer(MaxChunk)
		for _, extent := range extents {
			for at, end := extent.Offset, min(extent.Offset+extent.Length, size); at < end; at += MaxChunk {
				data := buffer[:min(MaxChunk, end-at)]
				if n, err := from.ReadAt(data, at); n < len(data) {
					yield(Chunk{}, fmt.Errorf("cannot read past byte %d of %d: %w", at+int64(n), size, err))
					return
				} else if !yieldData(at, data, yield) {
					return
				}
			}
		}
		yield(Chunk{Offset: size}, nil)
	}
}

// ReadFile returns the image in a regular file, or in whatever else can be read to its end.
func ReadFile(file *os.File) Image {
	return func(yield func(Chunk, error) bool) {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			if extents, err := Extents(file); err != nil {
				yield(Chunk{}, err)
			} else {
				Read(file, info.Size(), extents)(yield)
			}
			return
		}
		for at, buffer := int64(0), make([]byte, MaxChunk); ; at += MaxChunk {
			n, err := io.ReadFull(file, buffer)
			if !yieldData(at, buffer[:n], yield) {
				return
			} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				yield(Chunk{Offset: at + int64(n)}, nil)
				return
			} else if err != nil {
				yield(Chunk{}, err)
				return
			}
		}
	}
}

// IsZero reports whether data, of at most MaxChunk bytes, is all zeros.
func IsZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }

func yieldData(offset int64, data []byte, yield func(Chunk, error) bool) bool {
	for start, end := 0, 0; start < len(data); start = end + grain {
		for end = start; end < len(data) && !IsZero(data[end:min(end+grain, len(data))]); {
			end = min(end+grain, len(data))
		}
		if end > start && !yield(Chunk{offset + int64(start), data[start:end]}, nil) {
			return false
		}
	}
	return true
}

// Dense returns the image with its zeros as chunks too.
func Dense(image Image) Image {
	return func(yield func(Chunk, error) bool) {
		at := int64(0)
		for chunk, err := range image {
			for ; err == nil && at < chunk.Offset; at += MaxChunk {
				if !yield(Chunk{at, zeros[:min(MaxChunk, chunk.Offset-at)]}, nil) {
					return
				}
			}
			if at = chunk.Offset + int64(len(chunk.Data)); !yield(chunk, err) {
				return
			}
		}
	}
}

// ErrCutShort says that an image stopped before its end.
var ErrCutShort = errors.New("the image was cut short")

// each calls use with each chunk that has data, and returns the image's size.
func each(image Image, use func(Chunk) error) (int64, error) {
	end := int64(0)
	for chunk, err := range image {
		if err != nil {
			return 0, err
		} else if chunk.Offset < end {
			return 0, errors.New("the image's parts are out of order")
		} else if len(chunk.Data) == 0 {
			return chunk.Offset, nil
		} else if err := use(chunk); err != nil {
			return 0, err
		}
		end = chunk.Offset + int64(len(chunk.Data))
	}
	return 0, ErrCutShort
}

// Stream writes every byte of an image, and returns its size.
func Stream(to io.Writer, image Image) (int64, error) {
	return each(Dense(image), func(chunk Chunk) error {
		_, err := to.Write(chunk.Data)
		return err
	})
}
