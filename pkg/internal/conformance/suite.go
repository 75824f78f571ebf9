package conformance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// suite is the state that the cases share. Each case makes what it needs if an
// earlier one has not, so that any of them can run alone.
type suite struct {
	Config
	dir    string
	prefix string        // of every name at the backend
	grace  time.Duration // how long a call may outlast its context
	first  *node
	hidden hidden

	// shared is the volume that one case hands to the next, unless it failed.
	shared *use
	// undo runs backwards when a case ends, and undoShared when shared goes.
	undo, undoShared []func()
	left             []string

	mu     sync.Mutex
	result Result
}

// absent ends a case that has nothing to test.
type absent string

func (s *suite) run(c testCase) Result {
	s.result = Result{Ability: c.name, Status: Passed}
	s.catch(func() {
		if lacks := slices.DeleteFunc(slices.Clone(c.needs), s.can); len(lacks) > 0 {
			panic(absent(fmt.Sprintf("the plugin lacks %s", lacks[0])))
		}
		c.run(s)
	})
	if s.unwind(&s.undo); s.failed() {
		s.dropShared()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result
}

// catch runs work, and puts the way in which it ended in the case's result.
func (s *suite) catch(work func()) {
	defer func() {
		switch end := recover().(type) {
		case nil:
		case Failure:
			s.record(end)
		case absent:
			s.note("%s", end)
			s.result.Status = Absent
		default:
			panic(end)
		}
	}()
	work()
}

func (s *suite) record(failure Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	failure.Seen = s.hidden.redact(failure.Seen)
	if s.result.Status = Failed; !slices.Contains(s.result.Failures, failure) {
		s.result.Failures = append(s.result.Failures, failure)
	}
}

func (s *suite) failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result.Status == Failed
}

func (s *suite) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if text := s.hidden.redact(fmt.Sprintf(format, args...)); !slices.Contains(s.result.Notes, text) {
		s.result.Notes = append(s.result.Notes, text)
	}
}

// leave reports something that could not be removed.
func (s *suite) leave(what string, err error) {
	s.left = append(s.left, s.hidden.redact(fmt.Sprintf("%s: %v", what, err)))
}

func (s *suite) later(undo func()) { s.undo = append(s.undo, undo) }

func (s *suite) unwind(stack *[]func()) {
	for len(*stack) > 0 {
		undo := (*stack)[len(*stack)-1]
		*stack = (*stack)[:len(*stack)-1]
		s.catch(undo)
	}
}

func (s *suite) start() { s.first = s.newNode(s.Node, "first") }

func (s *suite) stop() {
	if s.dropShared(); s.first != nil {
		s.first.close()
	}
}

func (s *suite) can(ability volume.Capability) bool {
	return slices.Contains(s.first.abilities, ability)
}

// volume returns the shared volume, on whatever rung the last case left it.
func (s *suite) volume() *use {
	if s.shared == nil {
		mark := len(s.undo)
		s.shared = s.first.use(s.create(s.draft("data")))
		s.undoShared, s.undo = slices.Clone(s.undo[mark:]), s.undo[:mark]
	}
	return s.shared
}

// mounted returns the shared volume, with a claim that shows its sample file.
func (s *suite) mounted() *use {
	u := s.volume()
	u.holds(keepsData)
	return u
}

func (s *suite) dropShared() {
	s.shared = nil
	s.unwind(&s.undoShared)
}

// scratch makes a directory that is unmounted when the case ends.
func (s *suite) scratch() string {
	dir, err := os.MkdirTemp(s.dir, "at-")
	need("making a directory", err)
	s.later(func() { unmountUnder(dir) })
	return dir
}

// removeDir keeps the scratch directory if anything is left, as a backend or a
// plugin's notes may be in there.
func (s *suite) removeDir() {
	var err error
	if points := mountsUnder(s.dir); len(points) > 0 {
		err = fmt.Errorf("still mounted: %v", points)
	} else if len(s.left) > 0 {
		err = errors.New("kept for the sake of the rest")
	} else {
		err = removeTree(unix.AT_FDCWD, s.dir)
	}
	if err != nil {
		s.leave("the directory "+filepath.Clean(s.dir), err)
	}
}

// require fails the case unless the rule holds.
func (r rule) require(holds bool, format string, args ...any) {
	if !holds {
		panic(Failure{Rule: string(r), Seen: fmt.Sprintf(format, args...)})
	}
}

// must requires that a call succeeded.
func (r rule) must(call string, err error) { r.require(err == nil, "%s failed: %v", call, err) }

// refuses requires that a call failed, with one of the classes if any is given.
func (r rule) refuses(call string, err error, classes ...error) {
	r.require(err != nil, "%s succeeded", call)
	r.require(len(classes) == 0 || isAny(err, classes...), "%s got an error that is not of the class %q: %v", call, classes, err)
}

// explains blames the rule for whatever fails in work, which worked before the
// event that when describes.
func (r rule) explains(when string, work func()) {
	defer func() {
		if end := recover(); end != nil {
			if failure, ok := end.(Failure); ok {
				end = Failure{Rule: string(r), Seen: when + ", " + failure.Seen}
			}
			panic(end)
		}
	}()
	work()
}

// need is must for the suite's own work.
func need(work string, err error) { rule("").must(work, err) }

func isAny(err error, classes ...error) bool {
	return slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) })
}
