package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/util/bytesize"
)

// console is where a command prints.
type console struct {
	stdout, stderr io.Writer
	clock          clock.WithTicker
	// json and debug are the global flags -o json and --debug.
	json, debug bool
}

// escape makes text safe for one line of a terminal, whoever wrote it.
func escape(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.Quote(text[:n]), `"`))
		}
		text = text[n:]
	}
	return safe.String()
}

// warn writes one line to standard error.
func (c *console) warn(format string, args ...any) {
	text := strings.ReplaceAll(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n", "; ")
	fmt.Fprintln(c.stderr, "berth:", escape(text))
}

// warnEach writes a line per problem. What says what kind of problem they are.
func (c *console) warnEach(what string, problems []manager.Problem) {
	for _, p := range problems {
		c.warn("%s %s: %s", p.Name, what, strings.TrimPrefix(p.Error, "volume "+p.Name+": "))
	}
}

// report prints result under -o json, and otherwise one line.
func (c *console) report(result any, format string, args ...any) error {
	return c.print(result, table{{fmt.Sprintf(format, args...)}})
}

// table is rows of cells, which print in columns.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// print prints result under -o json, and otherwise the tables.
func (c *console) print(result any, tables ...table) error {
	if c.json {
		return c.printJSON(result)
	}
	var text bytes.Buffer
	for i, t := range tables {
		if i > 0 {
			text.WriteByte('\n')
		}
		columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		for _, row := range t {
			var cells []string
			for _, cell := range row {
				cells = append(cells, escape(cmp.Or(cell, "-")))
			}
			fmt.Fprintln(columns, strings.Join(cells, "\t"))
		}
		_ = columns.Flush() // into memory
	}
	_, err := text.WriteTo(c.stdout)
	return err
}

func (c *console) printJSON(result any) error { return c.writeJSON(result, "  ") }

// writeJSON writes one line if indent is empty.
func (c *console) writeJSON(result any, indent string) error {
	var text, safe bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(result); err != nil {
		return err
	}
	// The encoder escapes only ASCII's control characters.
	for _, r := range text.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := safe.WriteTo(c.stdout)
	return err
}

// sizeCell is empty for a size that is unknown.
func sizeCell(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return bytesize.Format(bytes)
}

// setCell lists what name gives for each item, sorted and without repeats.
func setCell[T any](items []T, name func(T) string) string {
	var names []string
	for _, item := range items {
		names = append(names, name(item))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}

func pairsCell(pairs map[string]string) string {
	return strings.Join(options.FormatPairs(pairs), ",")
}

// count writes "1 claim" or "2 claims".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// failIf ends a command with status 1 after it has named what failed.
func failIf(failed bool) error {
	if failed {
		return exitStatus(1)
	}
	return nil
}
