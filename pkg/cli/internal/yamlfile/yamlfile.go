// Package yamlfile reads YAML and JSON files as people save them, within
// limits. Its errors never quote the file, which may hold secrets.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Read returns the root node of each document that is not empty. It takes
// UTF-8, UTF-16 that has a byte-order mark, and any line ending. It refuses input
// of more than limit bytes, and aliases that loop or expand beyond reason.
func Read(r io.Reader, limit int64) ([]*yaml.Node, error) {
	text, err := readText(r, limit)
	if err != nil {
		return nil, err
	}
	documents, err := parse(text)
	if err != nil {
		return nil, err
	}
	expanded := scale{weights: map[*yaml.Node]int{}}
	for _, document := range documents {
		if _, err := expanded.weigh(document); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(documents, IsNull), nil
}

// IsNull reports whether a node holds nothing.
func IsNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func parse(text []byte) ([]*yaml.Node, error) {
	if start := bytes.TrimSpace(text); !bytes.HasPrefix(start, []byte("{")) && !bytes.HasPrefix(start, []byte("[")) {
		return parseYAML(text)
	}
	documents, err := parseJSON(text)
	if err != nil {
		if flow, yamlErr := parseYAML(text); yamlErr == nil {
			return flow, nil
		}
	}
	return documents, err
}

func parseYAML(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, explain(text, err)
		}
		documents = append(documents, document.Content...)
	}
}

// slips are what commonly lies behind a syntax error, and is hard to see.
var slips = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "remove the Markdown fence on line %d"},
	{regexp.MustCompile(`(?m)^ *\t[\t ]*[^\s#]`), "indent line %d with plain spaces, not tabs"},
	{regexp.MustCompile(`\x{a0}`), "replace the no-break space on line %d with a plain one"},
}

func explain(text []byte, err error) error {
	if strings.Contains(err.Error(), "unknown anchor") { // the only syntax error that quotes the input
		return errors.New("a value starts with * but names no anchor: put it in quotes")
	}
	hint := ""
	for _, slip := range slips {
		if at := slip.pattern.FindIndex(text); at != nil {
			hint = " (" + fmt.Sprintf(slip.advice, 1+bytes.Count(text[:at[0]], []byte("\n"))) + ")"
			break
		}
	}
	return fmt.Errorf("it is not valid YAML: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), hint)
}
