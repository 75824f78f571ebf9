package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/volume"
)

// classes maps status codes to error classes.
type classes map[codes.Code]error

var usualClasses = classes{
	codes.InvalidArgument:    volume.ErrInvalid,
	codes.OutOfRange:         volume.ErrInvalid,
	codes.Unauthenticated:    volume.ErrInvalid,
	codes.PermissionDenied:   volume.ErrInvalid,
	codes.NotFound:           volume.ErrNotFound,
	codes.AlreadyExists:      volume.ErrConflict,
	codes.FailedPrecondition: volume.ErrConflict,
	codes.Unimplemented:      volume.ErrUnsupported,
}

// errUnexplained stands in for a class where INTERNAL or UNKNOWN answers a call
// that makes, grows or destroys something. Drivers give those for a refusal as for
// an outage, so the manager is to repeat the call only for a while.
var errUnexplained = errors.New("the driver gave no cause")

// createClasses serves the calls that make something. The manager takes
// ErrInvalid for "nothing has this token", which a refused login does not prove.
var createClasses = classes{
	codes.ResourceExhausted: volume.ErrNoSpace,
	codes.Unauthenticated:   volume.ErrUnavailable,
	codes.PermissionDenied:  volume.ErrUnavailable,
	codes.Internal:          errUnexplained,
	codes.Unknown:           errUnexplained,
}

// undoClasses serves the calls that undo a step, where NOT_FOUND is no success.
var undoClasses = classes{codes.NotFound: volume.ErrUnavailable}

// deleteClasses is undoClasses for the calls that destroy something.
var deleteClasses = classes{codes.NotFound: volume.ErrUnavailable, codes.FailedPrecondition: volume.ErrInUse}

// failure is a failed call. It does not wrap the driver's error, whose text
// may hold secrets.
type failure struct {
	code  codes.Code
	class error
	text  string
	// cause, if set, is matched too: the caller's context error, if that ended the call.
	cause error
}

func (f *failure) Error() string { return f.text }

func (f *failure) Unwrap() []error {
	if f.cause == nil {
		return []error{f.class}
	}
	return []error{f.class, f.cause}
}

// passing reports whether the same call may soon succeed.
func (f *failure) passing() bool { return !isFinal(f.code) && f.cause == nil }

// isFinal reports whether a code is the driver's last word on a call that failed.
func isFinal(code codes.Code) bool {
	return !slices.Contains([]codes.Code{codes.OK, codes.Unavailable, codes.DeadlineExceeded, codes.Aborted, codes.Canceled}, code)
}

// turnedAway reports whether the driver refused the call without acting on it.
func (f *failure) turnedAway() bool {
	return f.code == codes.Unauthenticated || f.code == codes.PermissionDenied || f.code == codes.Unimplemented
}

// explain turns the error of an attempt into a failure.
func (c call) explain(ctx context.Context, err error) *failure {
	s := status.Convert(err)
	f := &failure{code: s.Code(), class: cmp.Or(c.classes[s.Code()], usualClasses[s.Code()], volume.ErrUnavailable)}
	f.text = fmt.Sprintf("CSI %s failed (%s)", c.method, f.code)
	if message := scrub(s.Message(), c.hidden); message != "" {
		f.text += ": " + message
	}
	switch f.code {
	case codes.Unauthenticated, codes.PermissionDenied:
		f.text += ": check the secret that the volume or the plugin names"
	case codes.Canceled, codes.DeadlineExceeded:
		f.cause = ctx.Err()
		// The driver's copy of the deadline can fire just before the caller's.
		if deadline, ok := ctx.Deadline(); ok && f.cause == nil && !time.Now().Before(deadline) {
			f.cause = context.DeadlineExceeded
		}
	}
	return f
}

// codeOf returns the status code behind err, or OK if it has none.
func codeOf(err error) codes.Code {
	var f *failure
	if errors.As(err, &f) {
		return f.code
	}
	return codes.OK
}

// isVague reports whether the driver failed a call with a code that names no cause.
func isVague(err error) bool { return codeOf(err) == codes.Internal || codeOf(err) == codes.Unknown }

// afterEffects takes [volume.NoEffect] off the error of a step that was not the first.
func afterEffects(err error) error {
	if errors.Is(err, volume.ErrNoEffect) {
		return unmarked{err}
	}
	return err
}

type unmarked struct{ error }

func (u unmarked) Is(target error) bool {
	return !errors.Is(target, volume.ErrNoEffect) && errors.Is(u.error, target)
}

func unsupported(a *abilities, what string) error {
	return volume.NoEffect(volume.Errorf(volume.ErrUnsupported, "CSI driver %s cannot %s", a.name, what))
}
