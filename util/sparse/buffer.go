package sparse

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// newBuffer returns memory for direct I/O, in huge pages if the kernel has them.
// A disk takes those as a few segments, and can be several times slower with
// the hundreds that small pages make.
func newBuffer(size int) []byte {
	const huge = 2 << 20
	whole := (size + huge - 1) &^ (huge - 1)
	memory := make([]byte, whole+huge)
	buffer := memory[-uintptr(unsafe.Pointer(&memory[0]))%huge:][:whole]
	for at := 0; at < whole; at += huge {
		buffer[at] = 1 // the kernel collapses only what is in use
	}
	_ = unix.Madvise(buffer, unix.MADV_COLLAPSE)
	return buffer[:size:size]
}
