package yamlfile

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

const (
	// maxAliased bounds what aliases add to a file, in about bytes of memory.
	maxAliased = 64 << 20
	nodeWeight = 64
	// maxKeys bounds one mapping, whose keys the decoder compares pairwise.
	maxKeys = 4096
)

// scale finds how large documents become once their aliases are expanded,
// without expanding any.
type scale struct {
	weights map[*yaml.Node]int // of the anchored nodes seen whole
	aliased int
}

func (s *scale) weigh(node *yaml.Node) (int, error) {
	if node.Kind == yaml.AliasNode {
		weight, whole := s.weights[node.Alias]
		if s.aliased += weight; !whole || s.aliased > maxAliased {
			return 0, fmt.Errorf("line %d: its aliases expand to more than %d MiB: write the values out in full", node.Line, maxAliased>>20)
		}
		return weight, nil
	}
	if node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys {
		return 0, fmt.Errorf("line %d: this mapping has more than %d keys: make it smaller", node.Line, maxKeys)
	}
	total := nodeWeight + len(node.Value)
	for _, child := range node.Content {
		weight, err := s.weigh(child)
		if err != nil {
			return 0, err
		}
		total += weight
	}
	if node.Anchor != "" {
		s.weights[node] = total
	}
	return total, nil
}
