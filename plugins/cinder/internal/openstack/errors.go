package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/berth-volumes/berth/pkg/volume"
)

const maxMessage = 400

var errEmptyReply = errors.New("it holds no result")

// requestError is a request that failed. It keeps no reply, as one may hold a secret.
type requestError struct {
	text  string
	class error
	// status is 0 if no reply came or it could not be read.
	status  int
	network bool
	// transient says that the same request may soon succeed.
	transient  bool
	retryAfter time.Duration
	// unanswered says that the service may still be working on the request.
	unanswered bool
	// mayHaveRun says that the request may have had an effect, or may yet.
	mayHaveRun bool
}

func (e *requestError) Error() string { return e.text }
func (e *requestError) Unwrap() error { return e.class }

// Transient reports whether err is a failure of the network or the service
// that may soon pass.
func Transient(err error) bool {
	var failed *requestError
	return errors.As(err, &failed) && failed.transient
}

// Unanswered reports whether err leaves a request that may yet take effect.
func Unanswered(err error) bool {
	var failed *requestError
	return errors.As(err, &failed) && failed.unanswered
}

// Refused reports whether the service found fault with the request, or with
// the state of what it concerns. Cinder and Nova do not tell these apart.
func Refused(err error) bool {
	return hasStatus(err, http.StatusBadRequest) || hasStatus(err, http.StatusConflict)
}

// RefusedForStatus reports whether Cinder, asked directly or by Nova, refused
// because of the volume's status. Only the text tells that from other refusals.
func RefusedForStatus(err error) bool {
	return Refused(err) && strings.Contains(err.Error(), "status must be")
}

// IgnoreNotFound returns err, unless it is [volume.ErrNotFound].
func IgnoreNotFound(err error) error {
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	}
	return err
}

func isSuccess(status int) bool { return status/100 == 2 }

func hasStatus(err error, status int) bool {
	var failed *requestError
	return errors.As(err, &failed) && failed.status == status
}

// explain turns Gophercloud's error into one line with a class.
func (s *session) explain(from service, err error) *requestError {
	var (
		reply       gophercloud.ErrUnexpectedResponseCode
		certificate *tls.CertificateVerificationError
		network     *url.Error
	)
	switch {
	case errors.As(err, &reply):
		return s.explainReply(from, reply)
	case errors.As(err, &certificate):
		return &requestError{class: volume.ErrInvalid, network: true,
			text: fmt.Sprintf("cannot trust %s: %v: set caCert, or cacert in clouds.yaml, to the cloud's CA certificate", from.name, certificate.Err)}
	case errors.As(err, &network):
		return &requestError{class: volume.ErrUnavailable, network: true, transient: true,
			text: fmt.Sprintf("no answer from %s at %s: %s", from.name, hostOf(network.URL), s.scrub(network.Err.Error()))}
	}
	return &requestError{class: volume.ErrUnavailable, transient: true,
		text: fmt.Sprintf("cannot read the reply of %s: %s", from.name, s.scrub(err.Error()))}
}

func (s *session) explainReply(from service, reply gophercloud.ErrUnexpectedResponseCode) *requestError {
	kind, message := parseFault(reply.Body)
	message = cmp.Or(s.scrub(message), http.StatusText(reply.Actual))
	e := &requestError{status: reply.Actual, class: volume.ErrInvalid, text: from.name + " refused: " + message}
	switch status := reply.Actual; {
	case status == http.StatusUnauthorized:
		e.text = fmt.Sprintf("%s at %s rejected the credentials: check the user, password and project, or the application credential", from.name, hostOf(reply.URL))
	case status == http.StatusNotFound && kind == "itemNotFound": // and not some gateway's page
		e.class, e.text = volume.ErrNotFound, from.name+" says: "+message
	case status == http.StatusNotAcceptable:
		e.class, e.text = volume.ErrUnsupported, fmt.Sprintf("%s is too old: it lacks microversion %s", from.name, from.microversion)
	case status == http.StatusConflict:
		e.class = volume.ErrConflict
	case status == http.StatusRequestEntityTooLarge && kind == "overLimit":
		e.class, e.text = volume.ErrNoSpace, "over the project's quota: "+message+": free some, or have the quota raised"
	case status != http.StatusBadRequest && status != http.StatusForbidden:
		e.class, e.text = volume.ErrUnavailable, fmt.Sprintf("%s at %s answered %d: %s", from.name, hostOf(reply.URL), status, message)
		e.transient = status == http.StatusTooManyRequests || status >= http.StatusInternalServerError || isSuccess(status)
		if seconds, err := strconv.ParseUint(reply.ResponseHeader.Get("Retry-After"), 10, 16); err == nil {
			e.retryAfter = time.Duration(seconds) * time.Second
		}
	}
	return e
}

// parseFault reads OpenStack's error body, {KIND: {"message": ...}}.
func parseFault(body []byte) (kind, message string) {
	var faults map[string]struct{ Message string }
	if json.Unmarshal(body, &faults) == nil && len(faults) == 1 {
		for kind, fault := range faults {
			return kind, fault.Message
		}
	}
	return "", ""
}

func hostOf(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		return parsed.Host
	}
	return "its endpoint"
}

// Unsure gives err the class [volume.ErrUnavailable] in place of one that would
// say that something is absent or unchanged.
func Unsure(err error) error {
	if err == nil || errors.Is(err, volume.ErrUnavailable) && !errors.Is(err, volume.ErrNoSpace) {
		return err
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return volume.Errorf(volume.ErrUnavailable, "%s", err.Error())
}
