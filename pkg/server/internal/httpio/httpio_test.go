package httpio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func decode(body io.Reader) error {
	return Decode(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", body), new(manager.ProvisionRequest))
}

func TestDecode(t *testing.T) {
	for body, want := range map[string]string{
		``:                                "",
		`null`:                            "",
		` {"name": "db"}` + "\r\n":        "",
		`{"name": "db"} {}`:               "something follows",
		`{"name": "db"}}`:                 "something follows",
		`{"name": "db"`:                   "ends too soon",
		`{"name": 31337x}`:                "see byte 15",
		`[]`:                              "must be a JSON object",
		`{"title": "31337"}`:              `unknown field "title"`,
		`{"size": "31337"}`:               `"size" has the wrong type: expected a whole number`,
		`{"size": 31337e99}`:              `"size" has the wrong type`,
		`{"mount_options": "pass=31337"}`: `"mount_options" has the wrong type: expected an array`,
		"{\"name\": \"\xff\"}":            "not UTF-8",
	} {
		err := decode(strings.NewReader(body))
		if want == "" && err == nil {
			continue
		}
		if want == "" || Status(err) != http.StatusBadRequest || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "31337") {
			t.Errorf("%q: got %v, want %q and no value from the body", body, err, want)
		}
	}
}

func TestDecodeLimits(t *testing.T) {
	full := strings.Repeat(" ", maxBody)
	if err := decode(strings.NewReader(full)); err != nil {
		t.Errorf("exactly 1 MiB: %v", err)
	}
	for name, c := range map[string]struct {
		body io.Reader
		want int
	}{
		"declared too large": {strings.NewReader(full + " "), 413},
		"streamed too large": {io.MultiReader(strings.NewReader(full), strings.NewReader(" ")), 413},
		"slow":               {iotest.ErrReader(os.ErrDeadlineExceeded), 408},
		"cut off":            {iotest.ErrReader(io.ErrUnexpectedEOF), 400},
	} {
		if err := decode(c.body); Status(err) != c.want {
			t.Errorf("%s: got %d (%v), want %d", name, Status(err), err, c.want)
		}
	}
}

func TestStatus(t *testing.T) {
	for class, want := range map[error]int{
		volume.ErrInvalid: 400, volume.ErrNotFound: 404,
		volume.ErrConflict: 409, volume.ErrFenced: 409, volume.ErrInUse: 409, volume.ErrNeedsRepair: 409,
		volume.ErrUnsupported: 501, volume.ErrUnavailable: 503, volume.ErrNoSpace: 507,
		context.Canceled: 503, context.DeadlineExceeded: 504, io.EOF: 500,
	} {
		if got := Status(fmt.Errorf("volume db: %w", class)); got != want {
			t.Errorf("%v: got %d, want %d", class, got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"name": "db", "size": 1, "owner": {"uid": 1}, "parameters": {"a": "b"}}`)
	f.Add(`{"a\nb": 1}`)
	f.Fuzz(func(t *testing.T, body string) {
		err := decode(strings.NewReader(body))
		if err != nil && (!errors.Is(err, volume.ErrInvalid) || len(err.Error()) > 500 || strings.Contains(err.Error(), "\n")) {
			t.Errorf("not one short line of class invalid: %q", err)
		}
	})
}
