// Package wire holds what the HTTP API and its client must agree on.
package wire

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// Prefix, followed by the name of a manager's method, is that method's path.
	Prefix = "/api/v1/"
	// TimeoutHeader holds the time that a call may take, as a Go duration.
	TimeoutHeader = "Berth-Timeout"
	// WarningHeader holds, in quotes, one text that the call gave to [volume.Warn].
	WarningHeader = "Berth-Warning"
	// Socket is the name of the API's socket in a root.
	Socket = "berth.sock"
)

// NodeResult is the reply to Node.
type NodeResult struct {
	Node string `json:"node"`
	Root string `json:"root,omitempty"`
}

// Failure is the reply to a call that failed. As an error it has the text, the
// classes and the remedies of the original.
type Failure struct {
	// Message words the remedies as commands of the berth program.
	Message string `json:"error"`
	// Plain is the original text, if that differs from Message.
	Plain   string          `json:"plain,omitempty"`
	Classes []string        `json:"classes,omitempty"`
	Advice  []volume.Remedy `json:"remedies,omitempty"`
	// Result is what the call returned beside its error, if anything.
	Result json.RawMessage `json:"result,omitempty"`
}

var classes = map[string]error{
	"invalid":           volume.ErrInvalid,
	"not-found":         volume.ErrNotFound,
	"conflict":          volume.ErrConflict,
	"in-use":            volume.ErrInUse,
	"unsupported":       volume.ErrUnsupported,
	"unavailable":       volume.ErrUnavailable,
	"needs-repair":      volume.ErrNeedsRepair,
	"fenced":            volume.ErrFenced,
	"no-space":          volume.ErrNoSpace,
	"no-effect":         volume.ErrNoEffect,
	"cancelled":         context.Canceled,
	"deadline-exceeded": context.DeadlineExceeded,
}

// NewFailure describes err, with every class that it matches.
func NewFailure(err error) *Failure {
	failure := &Failure{Message: advice.Text(err), Classes: classesOf(err), Advice: volume.Remedies(err)}
	if failure.Message != err.Error() {
		failure.Plain = err.Error()
	}
	return failure
}

func classesOf(err error) (names []string) {
	for name, class := range classes {
		if errors.Is(err, class) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (f *Failure) Error() string { return cmp.Or(f.Plain, f.Message) }

// Remedies serves [volume.Remedies].
func (f *Failure) Remedies() []volume.Remedy { return f.Advice }

// Is matches the failure's classes. Those of a newer agent match nothing.
func (f *Failure) Is(target error) bool {
	return slices.ContainsFunc(f.Classes, func(name string) bool { return errors.Is(classes[name], target) })
}
