//go:build backends && ceph

package cluster_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// journal is the file "data" on one volume, to which every node that has a mount
// appends, and the list of the appends that were synced.
type journal struct {
	mu sync.Mutex
	// epoch is the newest that any node is known to have had the volume in. A write
	// counts for the epoch at its start, so a node that goes on writing after a
	// take-over writes in its successor's epoch.
	epoch   uint64
	started int
	synced  []entry
	// refused counts the writes that failed.
	refused int
}

type entry struct {
	node  string
	epoch uint64
	seq   int
}

func (e entry) String() string { return fmt.Sprintf("%s %d %d\n", e.node, e.epoch, e.seq) }

func (j *journal) learn(epoch uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.epoch = max(j.epoch, epoch)
}

func (j *journal) append(node string, file *os.File) error {
	j.mu.Lock()
	j.started++
	e := entry{node, j.epoch, j.started}
	j.mu.Unlock()
	_, err := file.WriteString(e.String())
	if err == nil {
		err = file.Sync()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		j.synced = append(j.synced, e)
	} else {
		j.refused++
	}
	return err
}

// write appends once, and then on until stop is called or a write fails. It
// returns the error of that first append.
func (j *journal) write(node, path string) (stop func(), err error) {
	// The file is never made here, so a path that has lost its mount takes no write.
	file, err := os.OpenFile(filepath.Join(path, "data"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return func() {}, err
	}
	err = j.append(node, file)
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func(err error) {
		defer close(stopped)
		defer file.Close()
		for err == nil {
			select {
			case <-stopping:
				return
			case <-time.After(25 * time.Millisecond):
				err = j.append(node, file)
			}
		}
	}(err)
	return sync.OnceFunc(func() { close(stopping); <-stopped }), err
}

// faults lists each epoch with two writers, and each synced write that the
// file's final text lacks.
func (j *journal) faults(text string) (faults []string) {
	kept := map[string]bool{}
	for line := range strings.Lines(text) {
		kept[line] = true
	}
	writers := j.writers()
	for _, epoch := range slices.Sorted(maps.Keys(writers)) {
		if len(writers[epoch]) > 1 {
			faults = append(faults, fmt.Sprintf("nodes %v wrote in epoch %d", writers[epoch], epoch))
		}
	}
	for _, e := range j.synced {
		if !kept[e.String()] {
			faults = append(faults, fmt.Sprintf("node %s's write %d is lost", e.node, e.seq))
		}
	}
	return faults
}

func (j *journal) writers() map[uint64][]string {
	writers := map[uint64][]string{}
	for _, e := range j.synced {
		if !slices.Contains(writers[e.epoch], e.node) {
			writers[e.epoch] = append(writers[e.epoch], e.node)
		}
	}
	return writers
}

func TestTheCheckerCatchesAnUnfencedWriter(t *testing.T) {
	var j journal
	dir := t.TempDir()
	putData(t, dir, "")
	for _, write := range []entry{{node: "a", epoch: 1}, {node: "b", epoch: 2}, {node: "a", epoch: 1}} {
		j.learn(write.epoch)
		stop, err := j.write(write.node, dir)
		stop()
		check(t, err)
	}
	text, err := os.ReadFile(filepath.Join(dir, "data"))
	check(t, err)
	_, rest, _ := strings.Cut(string(text), "\n")
	if got, want := j.faults(rest), []string{"nodes [b a] wrote in epoch 2", "node a's write 1 is lost"}; !slices.Equal(got, want) {
		t.Fatalf("found %q, want %q", got, want)
	}
}
