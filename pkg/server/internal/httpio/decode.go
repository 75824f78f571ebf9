// Package httpio reads requests and writes replies for every front door.
package httpio

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

const maxBody = 1 << 20

var errTooLarge = Refuse(http.StatusRequestEntityTooLarge, "the request body is larger than 1 MiB: send less in one request")

// Decode reads the request's body, one JSON object, into the struct that into
// points to. An empty body is an empty object. No error repeats a value from
// the body, which may hold secrets.
func Decode(w http.ResponseWriter, r *http.Request, into any) error {
	if r.ContentLength > maxBody {
		w.Header().Set("Connection", "close") // or the server reads on before it replies
		return errTooLarge
	}
	// Only once the body is read to its end does the server notice a client
	// that hangs up, and cancel the request's context.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &tooLarge):
		return errTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Refuse(http.StatusRequestTimeout, "the request body did not arrive in time")
	case err != nil:
		return volume.Errorf(volume.ErrInvalid, "cannot read the request body: %w", err)
	}
	return Unmarshal(body, into)
}

// Unmarshal is [Decode] for text that has been read.
func Unmarshal(body []byte, into any) error {
	// The decoder would replace bad bytes, and so change a path.
	if !utf8.Valid(body) {
		return volume.Errorf(volume.ErrInvalid, "the request body is not valid JSON: it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return explain(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return volume.Errorf(volume.ErrInvalid, "the request body is not valid JSON: something follows the object")
	}
	return nil
}

func explain(err error) error {
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		return volume.Errorf(volume.ErrInvalid, "the request body is not valid JSON: see byte %d", syntax.Offset)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return volume.Errorf(volume.ErrInvalid, "the request body is not valid JSON: it ends too soon")
	case errors.As(err, &mismatch) && mismatch.Field == "":
		return volume.Errorf(volume.ErrInvalid, "the request body must be a JSON object")
	case errors.As(err, &mismatch):
		// The decoder's path also names embedded structs, which JSON does not show.
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		return volume.Errorf(volume.ErrInvalid, "the request's field %.80q has the wrong type: expected %s", field, jsonType(mismatch.Type))
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return volume.Errorf(volume.ErrInvalid, "the request has the unknown field %.80s: check its spelling and the agent's version", field)
	}
	return volume.Errorf(volume.ErrInvalid, "a field of the request has a malformed value")
}

func jsonType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	}
	return "a whole number that fits " + t.Kind().String()
}
