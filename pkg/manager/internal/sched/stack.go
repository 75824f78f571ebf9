package sched

// GrowStack gives a new goroutine the stack that a claim needs, in one step while there
// is nothing to copy. Growing it deep in the calls took 3% of a warm cycle.
func GrowStack() { touch(0) }

//go:noinline
func touch(i int) byte {
	var frame [20 << 10]byte
	frame[i] = 1
	return frame[len(frame)-1-i]
}
