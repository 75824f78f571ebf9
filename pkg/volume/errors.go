package volume

import (
	"errors"
	"fmt"
)

// The error classes, for use with [errors.Is].
var (
	// ErrInvalid means that the request or the configuration must change.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound means that the thing is known to be absent. A search that
	// failed is never ErrNotFound.
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the request contradicts what exists.
	ErrConflict = errors.New("conflict")
	// ErrInUse means that something still holds the volume, which is intact.
	ErrInUse = errors.New("in use")
	// ErrUnsupported means that the plugin or this node lacks the ability, or
	// does not understand what it found and has left that as it is.
	ErrUnsupported = errors.New("unsupported")
	// ErrUnavailable means that the same request may succeed later.
	ErrUnavailable = errors.New("unavailable")
	// ErrNeedsRepair means that a person must act before the volume is used.
	ErrNeedsRepair = errors.New("needs repair")
)

// Narrower classes. Each also matches the class that it narrows.
var (
	// ErrFenced is an [ErrConflict]: another node took the volume from this one.
	ErrFenced = Errorf(ErrConflict, "taken over by another node")
	// ErrNoSpace is an [ErrUnavailable]: the backend is full or over quota.
	ErrNoSpace = Errorf(ErrUnavailable, "out of space")
	// ErrInProgress is an [ErrUnavailable]: the backend has accepted the work and
	// is still doing it. See [ProvisionRequest.NoWait].
	ErrInProgress = Errorf(ErrUnavailable, "still in progress")
	// ErrNeedsFile is an [ErrConflict]: the claim's sub-path is a file, and so
	// its mount point must be one too. See [Mounter.SetUp].
	ErrNeedsFile = Errorf(ErrConflict, "the mount point must be a file")
)

// ErrNoEffect matches the errors that [NoEffect] marked. It is not a class.
var ErrNoEffect = errors.New("nothing was changed")

// Errorf is [fmt.Errorf] for an error of the given class, which stays out of
// the message. A good message names the cause and the way out. A way out that
// is a call of the manager is given as a [Remedy] among the arguments.
func Errorf(class error, format string, args ...any) error {
	e := &classed{class: class, err: fmt.Errorf(format, args...)}
	for _, arg := range args {
		if remedy, ok := arg.(Remedy); ok {
			e.remedies = append(e.remedies, remedy)
		}
	}
	return e
}

// NoEffect marks err as coming from a call that certainly changed nothing,
// such as one that never reached the backend, so that it needs no undo.
// NoEffect(nil) is nil.
func NoEffect(err error) error {
	if err == nil {
		return nil
	}
	return &classed{class: ErrNoEffect, err: err}
}

type classed struct {
	class, err error
	remedies   []Remedy
}

func (e *classed) Error() string      { return e.err.Error() }
func (e *classed) Unwrap() []error    { return []error{e.class, e.err} }
func (e *classed) Remedies() []Remedy { return e.remedies }
