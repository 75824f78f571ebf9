package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

const maxDepth = 1000

// parseJSON reads JSON as YAML nodes. The YAML parser takes most JSON, but not
// surrogate pairs, leading tabs, or one value after another as jq prints them.
func parseJSON(text []byte) ([]*yaml.Node, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var top yaml.Node
	open := []*yaml.Node{&top}
	line, counted := 1, int64(0)
	for {
		token, err := decoder.Token()
		line += bytes.Count(text[counted:decoder.InputOffset()], []byte("\n"))
		counted = decoder.InputOffset()
		if errors.Is(err, io.EOF) && len(open) == 1 {
			return top.Content, nil
		}
		if err != nil || len(open) > maxDepth {
			return nil, fmt.Errorf("line %d: the JSON is cut short or not valid from here: save the file again", line)
		}
		node, parent := &yaml.Node{Kind: yaml.ScalarNode, Line: line}, open[len(open)-1]
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case nil:
			node.Value = "null"
		default:
			node.Value = fmt.Sprint(token)
			if _, isString := token.(string); isString {
				node.Tag = "!!str"
			}
		}
		parent.Content = append(parent.Content, node)
	}
}
