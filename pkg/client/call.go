package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/volume"
)

// grace is how long past its deadline a call waits for the agent's own error,
// which says what the call was waiting for.
const grace = time.Second

func call[Result any](ctx context.Context, c *Client, method string, request any) (result Result, err error) {
	err = c.exchange(ctx, method, request, func(response *http.Response) error { return readReply(ctx, c, response, &result) })
	return result, err
}

// exchange sends a request as JSON.
func (c *Client) exchange(ctx context.Context, method string, request any, read func(*http.Response) error) error {
	body, err := encode(request)
	if err != nil {
		return err
	}
	return c.post(ctx, method, "application/json", bytes.NewReader(body), read)
}

// readReply reads a reply that is one result, or a failure.
func readReply[Result any](ctx context.Context, c *Client, response *http.Response, result *Result) error {
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		return c.explain(ctx, err)
	}
	if response.StatusCode == http.StatusOK {
		return c.understood(wire.ReadReply(reply, result))
	}
	failure := new(wire.Failure)
	if json.Unmarshal(reply, failure) != nil || failure.Message == "" {
		return c.refused(response.StatusCode, reply)
	}
	// The agent of this release knows every route and field that this client sends.
	if match := unknownToAgent.FindStringSubmatch(failure.Message); match != nil {
		return c.tooOld("the " + match[1] + " " + strings.Replace(match[2], wire.Prefix, "", 1))
	}
	_ = wire.ReadReply(failure.Result, result) // most failures have none
	return failure
}

var unknownToAgent = regexp.MustCompile(`^(?:this agent has no|the request has the unknown) (route|field) ("[^"]*")`)

// tooOld is the error for a request that needs what the agent's release lacks.
func (c *Client) tooOld(lacking string) error {
	return volume.Errorf(volume.ErrUnsupported, "the agent at %s is of an earlier release, which lacks %s: restart the agent with this release, which disturbs no mount", c.address, lacking)
}

// understood describes the error, if any, of decoding a reply.
func (c *Client) understood(err error) error {
	if err != nil {
		return fmt.Errorf("the reply from %s is not a Berth agent's: %w", c.address, err)
	}
	return nil
}

// encode refuses text that is not UTF-8, which JSON would change silently.
func encode(request any) ([]byte, error) {
	body, err := json.Marshal(request)
	// The encoder escapes the replacement character only where it put it in.
	if bytes.Contains(bytes.ReplaceAll(body, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return nil, volume.Errorf(volume.ErrInvalid, "the request holds text that is not UTF-8: use names and paths that are")
	}
	return body, err
}

func (c *Client) post(ctx context.Context, method, mediaType string, body io.Reader, read func(*http.Response) error) error {
	if err := ctx.Err(); err != nil {
		return c.explain(ctx, err)
	}
	sending, cancel := withGrace(ctx)
	defer cancel()
	request, err := http.NewRequestWithContext(sending, http.MethodPost, c.base+wire.Prefix+method, body)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", mediaType)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if deadline, ok := ctx.Deadline(); ok {
		request.Header.Set(wire.TimeoutHeader, fmt.Sprintf("%dns", time.Until(deadline)))
	}
	if request.ContentLength > 64<<10 {
		// The agent may refuse it unread, and a failed write would hide why.
		request.Header.Set("Expect", "100-continue")
	}
	response, err := c.transport.RoundTrip(request) // follows no redirect
	if err != nil {
		return c.explain(ctx, err)
	}
	defer response.Body.Close()
	for _, quoted := range response.Header.Values(wire.WarningHeader) {
		if text, err := strconv.Unquote(quoted); err == nil {
			volume.Warn(ctx, text)
		}
	}
	return read(response)
}

// withGrace returns a context that ends as soon as ctx is cancelled, but only
// some time after its deadline.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	longer, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(grace))
	stop := context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			cancel()
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// explain describes a call that got no reply. It does not wrap err, lest a
// missing socket pass for a missing file of the caller's.
func (c *Client) explain(ctx context.Context, err error) error {
	var op *net.OpError
	var untrusted *tls.CertificateVerificationError
	dialing := errors.As(err, &op) && op.Op == "dial"
	cause := err.Error()
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("waiting for the agent at %s: %w", c.address, ctx.Err())
	case dialing && (errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)),
		// No socket can be under a file, or at a path that is too long for one.
		dialing && op.Net == "unix" && (errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EINVAL)):
		return volume.Errorf(ErrNoAgent, "no agent is listening at %s: %v", c.address, volume.Remedy{Action: volume.DoStartAgent})
	case dialing && errors.Is(err, syscall.EACCES):
		return fmt.Errorf("cannot use the agent's socket %s: %w: run as root", c.address, syscall.EACCES)
	case errors.As(err, &untrusted), op != nil && op.Op == "remote error":
		return volume.Errorf(volume.ErrInvalid, "no TLS connection to the agent at %s: %s: check the certificates", c.address, cause)
	case dialing:
		return volume.Errorf(volume.ErrUnavailable, "cannot reach the agent at %s: %s", c.address, cause)
	}
	return volume.Errorf(volume.ErrUnavailable, "lost the agent at %s (%s): the call may have taken effect, and is safe to repeat", c.address, cause)
}

// refused describes a reply from in front of the API, such as the token check.
func (c *Client) refused(status int, reply []byte) error {
	class := volume.ErrInvalid
	if status >= http.StatusInternalServerError {
		class = volume.ErrUnavailable
	}
	line, _, _ := strings.Cut(strings.TrimSpace(string(reply)), "\n")
	return volume.Errorf(class, "the agent at %s answered %d %s: %.200s", c.address, status, http.StatusText(status), line)
}
