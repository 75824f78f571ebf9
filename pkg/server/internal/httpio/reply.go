package httpio

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Reply sends body as JSON.
func Reply(w http.ResponseWriter, status int, body any) {
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "application/json")
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(body) // fails only if the client has gone
}

// Status returns the HTTP status for err's class.
func Status(err error) int {
	var refused *refusal
	switch {
	case errors.As(err, &refused):
		return refused.status
	case errors.Is(err, volume.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, volume.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, volume.ErrConflict), errors.Is(err, volume.ErrInUse), errors.Is(err, volume.ErrNeedsRepair):
		return http.StatusConflict
	case errors.Is(err, volume.ErrUnsupported):
		return http.StatusNotImplemented
	case errors.Is(err, volume.ErrNoSpace):
		return http.StatusInsufficientStorage
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	case errors.Is(err, volume.ErrUnavailable), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// Refuse returns a [volume.ErrInvalid] with a status of its own.
func Refuse(status int, format string, args ...any) error {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

// WrongMethod refuses a request whose path takes only the allowed methods.
func WrongMethod(w http.ResponseWriter, r *http.Request, allowed ...string) error {
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return Refuse(http.StatusMethodNotAllowed, "method %.20s is not allowed here: use %s", r.Method, strings.Join(allowed, " or "))
}

type refusal struct {
	status  int
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return volume.ErrInvalid }
