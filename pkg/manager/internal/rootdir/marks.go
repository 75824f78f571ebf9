package rootdir

import (
	"bytes"
	"fmt"
	"os"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

// Marks are the latest generations of the state file and of the cluster's
// catalog that this root has seen. A store that is behind its mark is an old copy.
type Marks struct {
	State   uint64 `json:"state"`
	Catalog uint64 `json:"catalog"`
}

const marksName = "marks"

// marksFile is written in place and never synced, so its failures are ignored:
// a mark that is low or lost only misses an old copy, and never accuses a good one.
type marksFile struct {
	mu   sync.Mutex
	file *os.File
	last Marks
}

const marksSize = 128

func (m *marksFile) open(path string) {
	m.file, _ = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	stored := make([]byte, marksSize)
	n, _ := m.file.Read(stored)
	if marks, err := record.Decode[Marks](marksName, bytes.TrimSpace(stored[:n])); err == nil {
		m.last = *marks
	}
}

// Marks returns the marks, which are zero if they are absent or unreadable.
func (d *Dir) Marks() Marks {
	d.marks.mu.Lock()
	defer d.marks.mu.Unlock()
	return d.marks.last
}

// RaiseMarks raises each mark that is below the given one.
func (d *Dir) RaiseMarks(to Marks) {
	m := &d.marks
	m.mu.Lock()
	defer m.mu.Unlock()
	if to = (Marks{max(to.State, m.last.State), max(to.Catalog, m.last.Catalog)}); to != m.last {
		m.last = to
		_, _ = m.file.WriteAt(fmt.Appendf(nil, "%-*s", marksSize, record.Encode(marksName, to)), 0)
	}
}
