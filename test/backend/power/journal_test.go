//go:build backends

package power

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"
)

// cutSuffix, after the journal's path, names the file that asks for the cut.
const cutSuffix = ".cut"

// raw stands for a raw block volume where a filesystem is named.
const raw = "raw"

// item is what a volume or a snapshot should be.
type item struct {
	FS   string
	Size int64
	// UUID is the filesystem's, and is empty until the first mount.
	UUID string
	// Stamps are the data, one to a block.
	Stamps []uint64
	// Claims are the sorted names of workloads.
	Claims []string
	// Class is empty until the first move, and Label until the first update.
	Class, Label string
	// Keeps says that a delete keeps the volume.
	Keeps bool
}

// entry is a line of the journal, which is kept outside the guest. An operation
// changes one item from Before to After, where nil means absent. It gets one
// entry before it begins, and one with Done once it is acknowledged.
type entry struct {
	Name, Operation string
	Before, After   *item
	Done            bool
	// With names a second item, which the operation makes or removes in the same instant.
	With string `json:",omitempty"`
	// Failure reports a check that failed, in case the cut comes before the guest ends.
	Failure string `json:",omitempty"`
}

// allows says what is wrong with an item that was found after the entry.
func (e entry) allows(found *item) error {
	before, after := e.Before, e.After
	if e.Done {
		before = after
	}
	either := func(same func(*item) bool) bool { return before != nil && same(before) || after != nil && same(after) }
	var fault string
	switch {
	case found == nil && (before == nil || after == nil):
		return nil
	case found == nil:
		fault = "is lost"
	case before == nil && after == nil:
		fault = "should not exist"
	case !either(func(i *item) bool { return i.UUID == "" || i.UUID == found.UUID }):
		fault = "was reformatted"
	case !either(func(i *item) bool { return slices.Equal(i.Stamps, found.Stamps) }):
		fault = "has the wrong data"
	case !either(func(i *item) bool { return i.Size == found.Size }):
		fault = "has the wrong size"
	case !either(func(i *item) bool { return slices.Equal(i.Claims, found.Claims) }):
		fault = "has the wrong claims"
	case !either(func(i *item) bool { return i.Class == found.Class && i.Label == found.Label && i.Keeps == found.Keeps }):
		fault = "has the wrong settings"
	default:
		return nil
	}
	return fmt.Errorf("%s %s after %q (acknowledged: %t)\nbefore: %+v\nafter:  %+v\nfound:  %+v", e.Name, fault, e.Operation, e.Done, e.Before, e.After, found)
}

// history is what a journal says.
type history struct {
	// last has the latest entry of each item.
	last         map[string]entry
	acknowledged map[string]int
}

// readJournal fails the test if the guest has reported a failure. It then cuts
// the journal down to its whole lines.
func readJournal(t *testing.T, path string) history {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	check(t, os.Truncate(path, int64(len(text))))
	h := history{map[string]entry{}, map[string]int{}}
	for line := range bytes.Lines(text) {
		var e entry
		check(t, json.Unmarshal(line, &e))
		if e.Failure != "" {
			t.Fatal(e.Failure)
		}
		if h.last[e.Name] = e; e.Done {
			h.acknowledged[e.Operation]++
		}
	}
	return h
}

func (h history) inFlight() (operations []string) {
	for _, e := range h.last {
		if !e.Done {
			operations = append(operations, e.Operation)
		}
	}
	slices.Sort(operations)
	return operations
}

// journal is the guest's end. A write returns once the host has it.
type journal struct{ file *os.File }

func (j journal) note(e entry) error { return json.NewEncoder(j.file).Encode(e) }
