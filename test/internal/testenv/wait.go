package testenv

import (
	"testing"
	"time"
)

// Eventually waits until done reports true, and fails the test after a time
// that even a heavily loaded machine does not need.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}
