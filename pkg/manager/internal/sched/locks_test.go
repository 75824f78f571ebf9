package sched

import (
	"testing"
	"testing/synctest"
)

func TestAHolderThatGivesWayComesAfterTheUrgentCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := Locks[string]{Keep: func(*string) bool { return true }}
		lock, _, release, _ := locks.Acquire(t.Context(), "db", false)
		go func() {
			lock, _, release, _ := locks.Acquire(t.Context(), "db", true)
			lock.State = "mounted"
			release()
		}()
		synctest.Wait()
		<-lock.Wanted()
		release()
		lock, _, release, _ = locks.Acquire(t.Context(), "db", false)
		defer release()
		if lock.State != "mounted" {
			t.Error("the holder got the lock back first")
		}
		select {
		case <-lock.Wanted():
			t.Error("the lock is wanted, though nobody waits")
		default:
		}
	})
}
