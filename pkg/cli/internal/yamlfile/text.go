package yamlfile

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// comment matches a line's comment where it cannot be part of a quoted value.
var comment = regexp.MustCompile(`(^|\s)#[^"']*$|^\s*#.*`)

// readText returns r's contents as UTF-8 without byte-order marks.
func readText(r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB: check that it is the right file, or make it smaller", limit>>20)
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, err
	}

	clean, number := make([]byte, 0, len(text)), 0
	for line := range bytes.Lines(text) {
		number++
		line = bytes.TrimPrefix(line, []byte("\ufeff")) // files joined with cat have one per part
		if !utf8.Valid(line) {
			// A comment in an older encoding changes no value.
			line = comment.ReplaceAllFunc(line, func(c []byte) []byte { return bytes.ToValidUTF8(c, []byte("\ufffd")) })
		}
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d: this is not UTF-8 text: save the file as UTF-8", number)
		}
		clean = append(clean, line...)
	}
	return clean, nil
}
