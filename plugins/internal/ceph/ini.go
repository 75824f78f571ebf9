package ceph

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/berth-volumes/berth/pkg/volume"
)

// setting is one line of a ceph.conf or a keyring.
type setting struct {
	section string
	Option
}

// parseINI reads the format of ceph.conf and of keyrings. The reader in librados
// cannot serve: in Ceph 16 it aborts the whole process at a byte order mark or
// an accent outside a comment, and it never says which line it refuses.
func parseINI(text string) ([]setting, error) {
	// The parts of a line. A comment starts at # or ;, unless a backslash or quotes hide it.
	var (
		blankLine   = regexp.MustCompile(`^(?:[#;].*)?$`)
		sectionLine = regexp.MustCompile(`^\[([^\]]+)\]\s*(?:[#;].*)?$`)
		settingLine = regexp.MustCompile(`^([^=#;\[]+)=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|((?:\\.|[^"'#;\\])(?:\\.|[^#;\\])*?)?)\s*(?:[#;].*)?$`)
		escaped     = regexp.MustCompile(`\\([#;=\["'])`)
		nameBreak   = regexp.MustCompile(`[\s_-]+`)
		lineEnd     = regexp.MustCompile(`\r\n|\r|\n`)
	)
	var settings []setting
	section, line := "global", ""
	for i, part := range lineEnd.Split(text+"\n", -1) {
		line = strings.TrimSpace(line + part)
		if start, continued := strings.CutSuffix(line, `\`); continued && !blankLine.MatchString(line) {
			line = start
			continue
		}
		if match := sectionLine.FindStringSubmatch(line); match != nil {
			section = sectionName(match[1])
		} else if match := settingLine.FindStringSubmatch(line); match != nil {
			name := nameBreak.ReplaceAllString(strings.ToLower(strings.TrimSpace(match[1])), "_")
			value := escaped.ReplaceAllString(match[2]+match[3]+strings.TrimSpace(match[4]), "$1")
			settings = append(settings, setting{section, Option{name, value}})
		} else if !blankLine.MatchString(line) {
			// The line is not shown, as it may hold a key.
			return nil, volume.Errorf(volume.ErrInvalid, "line %d is not [SECTION], NAME = VALUE or a comment: correct it", i+1)
		}
		line = ""
	}
	return settings, nil
}

// sectionName takes TYPE or TYPE.ID, and keeps the letter case of the id only.
func sectionName(text string) string {
	text = strings.TrimSpace(text)
	kind, _, _ := strings.Cut(text, ".")
	return strings.ToLower(kind) + text[len(kind):]
}

// readText reads a small regular file. It does not wait at a pipe.
func readText(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", volume.Errorf(volume.ErrInvalid, "%s", err.Error()) // not wrapped, or it could pass for a missing object
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", volume.Errorf(volume.ErrInvalid, "%w", cmp.Or(err, fmt.Errorf("%s is not a regular file", path)))
	}
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, 4<<20), unicode.BOMOverride(transform.Nop)))
	return string(text), err
}
