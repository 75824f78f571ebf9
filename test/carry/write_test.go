package carry

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/test/internal/testenv"
	"github.com/berth-volumes/berth/util/loopdev"
	"github.com/berth-volumes/berth/util/sparse"
)

func newDevice(t *testing.T, size int64, sector uint32) (device, image *os.File) {
	testenv.RequireRoot(t)
	image, err := os.Create(testenv.Dir(t) + "/image")
	check(t, err)
	check(t, image.Truncate(size))
	attached, err := loopdev.Attach(t.Context(), image, loopdev.Config{BlockSize: sector})
	check(t, err)
	device, err = os.OpenFile(attached.Path, os.O_RDWR, 0)
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(device.Close(), image.Close())) })
	return device, image
}

// cutAt yields data in chunks that end at the given offsets, all from one buffer.
func cutAt(data []byte, ends ...int) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		start, buffer := 0, make([]byte, len(data))
		for _, end := range append(ends, len(data), len(data)) {
			if !yield(sparse.Chunk{Offset: int64(start), Data: buffer[:copy(buffer, data[start:end])]}, nil) {
				return
			}
			start = end
		}
	}
}

func TestADeviceTakesChunksOfAnyShape(t *testing.T) {
	const mib = sparse.MaxChunk
	want := make([]byte, 8*mib)
	check(t, failure(rand.NewChaCha8([32]byte{}).Read(want)))
	for _, sector := range []uint32{512, 4096} {
		for _, ends := range [][]int{{}, {mib, 2 * mib, 3 * mib, 4 * mib, 5 * mib}, {512, 1024, 6 * mib}, {6 * mib, 6*mib + 1, 7 * mib}} {
			device, image := newDevice(t, int64(len(want)), sector)
			check(t, failure(sparse.Write(device, cutAt(want, ends...))))
			got, err := os.ReadFile(image.Name())
			if check(t, err); !bytes.Equal(got, want) {
				t.Errorf("sectors of %d, chunks up to %d: the contents differ", sector, ends)
			}
			if _, err := device.ReadAt(got[:1], 1); err != nil {
				t.Errorf("the file does not have its flags back: %v", err)
			}
		}
	}
}

func TestADevicesLastWriteCanFailTheCopy(t *testing.T) {
	device, _ := newDevice(t, sparse.MaxChunk, 512)
	if _, err := sparse.Write(device, cutAt(make([]byte, 2*sparse.MaxChunk))); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("got %v", err)
	}
}
