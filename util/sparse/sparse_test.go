package sparse

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnImageKeepsItsBytesAndLosesItsZeros(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	want := make([]byte, 9*MaxChunk+513)
	for _, at := range []int{0, grain - 1, grain, 3*MaxChunk - 2, len(want) - 2} {
		copy(want[at:], "ab")
	}
	for name, open := range map[string]func() *os.File{
		"file": func() *os.File {
			path := filepath.Join(t.TempDir(), "dense")
			check(os.WriteFile(path, want, 0o600))
			file, err := os.Open(path)
			check(err)
			return file
		},
		"pipe": func() *os.File {
			r, w, err := os.Pipe()
			check(err)
			go func() { _, _ = w.Write(want); _ = w.Close() }()
			return r
		},
	} {
		from := open()
		to, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
		check(err)
		size, err := Write(to, ReadFile(from))
		check(err)
		var got bytes.Buffer
		_, err = Stream(&got, ReadFile(to))
		check(err)
		var stat unix.Stat_t
		check(errors.Join(unix.Fstat(int(to.Fd()), &stat), to.Close(), from.Close()))
		if size != int64(len(want)) || !bytes.Equal(got.Bytes(), want) || stat.Blocks*512 > MaxChunk {
			t.Errorf("%s: %d bytes in %d blocks, equal: %v", name, size, stat.Blocks, bytes.Equal(got.Bytes(), want))
		}
	}
}

func TestAnImageThatStopsEarlyIsAnError(t *testing.T) {
	if _, err := Stream(io.Discard, func(yield func(Chunk, error) bool) { yield(Chunk{0, []byte("a")}, nil) }); !errors.Is(err, ErrCutShort) {
		t.Errorf("got %v", err)
	}
	if _, err := Stream(io.Discard, Read(strings.NewReader("a"), 2, []Extent{{0, 2}})); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
