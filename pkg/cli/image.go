package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
	"github.com/berth-volumes/berth/util/durable"
	"github.com/berth-volumes/berth/util/sparse"
)

// exported is the result of export.
type exported struct {
	Volume string `json:"volume"`
	File   string `json:"file"`
	Size   int64  `json:"size"`
}

func exportCommand(a *app) *cobra.Command {
	var req manager.ExportRequest
	cmd := &cobra.Command{
		Use:   "export NAME FILE",
		Short: "Write a volume to a raw disk image",
		Long: `Write a volume, as of one instant, to a sparse raw disk image. FILE must be new, and
appears only once it is whole. - is standard output.`,
		Example: `  berth export db db.img
  berth export db - --snapshot monday | zstd >db.img.zst`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			res := exported{Volume: args[0], File: args[1]}
			export := func(write func(sparse.Image) (int64, error)) error {
				return a.useFor(cmd.Context(), req.Volume, func(ctx context.Context, s service) error {
					v, _ := s.Get(ctx, manager.GetRequest{Volume: req.Volume}) // the export meets any failure too
					image, stop := a.out.showCopy(req.Volume, s.Export(ctx, req), v.Size)
					defer stop()
					size, err := write(image)
					res.Size = size
					return err
				})
			}
			if res.File == "-" {
				if isTerminal(a.out.stdout) {
					return wrongCall("standard output is a terminal: give a file, or a pipe")
				}
				// A reader that leaves must not kill this process before it has put the volume back.
				signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
				err := export(func(image sparse.Image) (int64, error) { return sparse.Stream(a.out.stdout, image) })
				return explainFull(err, "standard output", "what was written is not a whole image")
			}
			if err := writeNew(res.File, func(file *os.File) error {
				return export(func(image sparse.Image) (int64, error) { return sparse.Write(file, image) })
			}); err != nil {
				return explainFull(err, res.File, "nothing was kept")
			}
			return a.out.report(res, "exported %s to %s (%s)", req.Volume, res.File, bytesize.Format(res.Size))
		},
	}
	cmd.Flags().StringVar(&req.Snapshot, "snapshot", "", "export the volume as its `SNAPSHOT` has it")
	return cmd
}

// explainFull words a lack of space where an export goes. One at the volume's backend has its own words.
func explainFull(err error, destination, outcome string) error {
	errno, _ := errors.AsType[unix.Errno](err)
	if errno != unix.ENOSPC && errno != unix.EDQUOT || errors.Is(err, volume.ErrNoSpace) {
		return err
	}
	return fmt.Errorf("cannot write %s (%w), so %s: free some space on that disk, export to another, or pipe the image through a compressor", destination, errno, outcome)
}

func isTerminal(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// writeNew makes a file that appears only once fill has succeeded, and replaces nothing.
func writeNew(path string, fill func(*os.File) error) error {
	taken := fmt.Errorf("%s exists, and an export overwrites nothing: choose another name", path)
	if _, err := os.Lstat(path); err == nil {
		return taken
	}
	draft, err := os.CreateTemp(filepath.Dir(path), fmt.Sprintf("%.50s.partial-", filepath.Base(path)))
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer os.Remove(draft.Name())
	if err := cmp.Or(fill(draft), draft.Close()); err != nil {
		return err
	}
	err = unix.Renameat2(unix.AT_FDCWD, draft.Name(), unix.AT_FDCWD, path, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) { // NFS has no such rename
		err = os.Link(draft.Name(), path)
	}
	if errors.Is(err, fs.ErrExist) {
		return taken
	} else if err != nil {
		return fmt.Errorf("cannot make %s: %w", path, err)
	}
	return durable.SyncDir(filepath.Dir(path))
}

// createFromFile makes a volume from the image at path, or for - on standard input.
func createFromFile(ctx context.Context, a *app, req manager.ProvisionRequest, path string) (v manager.Volume, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return v, err
		}
		defer file.Close()
	}
	if info, err := file.Stat(); err != nil || info.IsDir() || isTerminal(file) {
		return v, cmp.Or(err, wrongCall("--from-file: %s is a directory or a terminal: give a raw disk image", file.Name()))
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	start := make([]byte, 8)
	_, _ = file.ReadAt(start, 0) // a pipe is looked at as it is read
	switch notRaw := checkRaw(file.Name(), start, req.Block); {
	case notRaw != nil:
		return v, notRaw
	case size%512 != 0:
		return v, wrongCall("--from-file: %s is cut short or no raw disk image, as its %d bytes are no multiple of 512: give a whole one", file.Name(), size)
	case err != nil && req.Size == 0:
		return v, wrongCall("--from-file: a pipe does not tell its size: give --size")
	case err == nil && size == 0:
		return v, wrongCall("--from-file: %s is empty", file.Name())
	case req.Size != 0 && size > req.Size:
		return v, wrongCall("--size: %s has %d bytes: give at least that, or leave the size out", file.Name(), size)
	}
	req.Size = cmp.Or(req.Size, size)
	err = a.useFor(ctx, req.Name, func(ctx context.Context, s service) (err error) {
		image, stop := a.out.showCopy(req.Name, sparse.ReadFile(file), cmp.Or(size, req.Size))
		defer stop()
		req.FromImage = onlyRaw(image, file.Name(), req.Block)
		v, err = s.Provision(ctx, req)
		return err
	})
	wordVolume(&v)
	return v, err
}

// packings are the formats that are mistaken for a raw image, by their first bytes.
var packings = []struct{ magic, is, tool string }{
	{"\x1f\x8b\x08", "compressed with gzip", "gzip -d"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd", "zstd -d"},
	{"\xfd7zXZ\x00", "compressed with xz", "xz -d"},
	{"BZh", "compressed with bzip2", "bzip2 -d"},
	{"QFI\xfb", "in the qcow2 format", "qemu-img convert -O raw"},
}

// checkRaw refuses an image that starts as a packed one does. A raw block volume may hold anything.
func checkRaw(name string, start []byte, block bool) error {
	for _, p := range packings {
		if !block && bytes.HasPrefix(start, []byte(p.magic)) {
			return wrongCall("--from-file: %s is %s: make a raw disk image of it first, with '%s'", name, p.is, p.tool)
		}
	}
	return nil
}

// onlyRaw is [checkRaw] for an image whose start cannot be read ahead.
func onlyRaw(image sparse.Image, name string, block bool) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		for chunk, err := range image {
			if err == nil && chunk.Offset == 0 {
				err = checkRaw(name, chunk.Data, block)
			}
			if !yield(chunk, err) || err != nil {
				return
			}
		}
	}
}

// showCopy shows on a terminal how far the image has been read, until stop is called.
func (c *console) showCopy(name string, image sparse.Image, size int64) (_ sparse.Image, stop func()) {
	var done atomic.Int64
	stop = c.showStatus(context.Background(), func(context.Context) string {
		return name + ": " + describeStep(manager.Step{Progress: volume.Progress{Work: "copying", Done: done.Load(), Total: size}})
	})
	return func(yield func(sparse.Chunk, error) bool) {
		for chunk, err := range image {
			if done.Store(chunk.Offset); !yield(chunk, err) {
				return
			}
		}
	}, stop
}
