package rbd

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// background runs copies that no call waits for, one for each image. A copy is
// the client's work in Ceph, so it ends with this process, and can be repeated.
type background struct {
	mu   sync.Mutex
	jobs map[ceph.Image]*job
}

type job struct {
	cancel   context.CancelFunc
	progress atomic.Pointer[volume.Progress]
	// err is set before done is closed.
	done chan struct{}
	err  error
}

func stillCopying(image ceph.Image) error {
	return volume.Errorf(volume.ErrInProgress, "image %s is still being copied", image)
}

// start begins work, unless the image has a job, and returns [volume.ErrInProgress].
func (b *background) start(image ceph.Image, work func(context.Context) error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.jobs == nil {
		b.jobs = map[ceph.Image]*job{}
	}
	if b.jobs[image] == nil {
		ctx, cancel := context.WithCancel(context.Background())
		j := &job{cancel: cancel, done: make(chan struct{})}
		b.jobs[image] = j
		go func() {
			defer close(j.done)
			defer cancel()
			j.err = work(volume.WithProgress(ctx, func(p volume.Progress) { j.progress.Store(&p) }))
		}()
	}
	return stillCopying(image)
}

// poll returns [volume.ErrInProgress] while the image's job runs, and then its
// result, once. Without a job it returns nil.
func (b *background) poll(ctx context.Context, image ceph.Image) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := b.jobs[image]
	if j == nil {
		return nil
	}
	select {
	case <-j.done:
		delete(b.jobs, image)
		return j.err
	default:
	}
	if progress := j.progress.Load(); progress != nil {
		volume.ReportProgress(ctx, *progress)
	}
	return stillCopying(image)
}

// stop cancels the image's job. The next change of the image waits for its turn,
// and so for the job's last request.
func (b *background) stop(image ceph.Image) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if j := b.jobs[image]; j != nil {
		j.cancel()
		delete(b.jobs, image)
	}
}

func (b *background) stopAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, j := range b.jobs {
		j.cancel()
	}
	clear(b.jobs)
}
