package manager

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestAPurgeThatIsRefusedWaitsBeforeItIsTriedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld()
	n := startNode(t, w, "one", nil)
	var tries atomic.Int32
	w.setFault(func(_ context.Context, call, _ string, _ bool) error {
		if call != "Delete" {
			return nil
		}
		tries.Add(1)
		return volume.Errorf(volume.ErrInUse, "it has snapshots")
	})
	n.createWith("db", Policy{KeepDeleted: 1})
	n.must(n.delete("db"))
	n.run(t)
	eventually(t, "the agent tries", func() bool { return tries.Load() > 0 })
	if time.Sleep(500 * time.Millisecond); tries.Load() > 2 {
		t.Errorf("the backend was asked %d times", tries.Load())
	}
}
