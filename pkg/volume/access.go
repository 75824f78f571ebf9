package volume

import "strings"

// AccessMode says how many nodes and workloads may use a volume at once.
type AccessMode string

// The access modes.
const (
	// SingleNodeWriter allows any number of workloads on one node.
	SingleNodeWriter AccessMode = "single-node-writer"
	// SingleNodeSingleWriter allows one node, where one workload may write.
	SingleNodeSingleWriter AccessMode = "single-node-single-writer"
	// SingleNodeReaderOnly allows readers on one node.
	SingleNodeReaderOnly AccessMode = "single-node-reader-only"
	// MultiNodeReaderOnly allows readers on any number of nodes.
	MultiNodeReaderOnly AccessMode = "multi-node-reader-only"
	// MultiNodeSingleWriter allows any number of nodes, of which one may write.
	MultiNodeSingleWriter AccessMode = "multi-node-single-writer"
	// MultiNodeMultiWriter allows writers on any number of nodes.
	MultiNodeMultiWriter AccessMode = "multi-node-multi-writer"
)

// ParseAccessMode reads a mode by its own name or by Kubernetes' long or short
// name (ReadWriteOnce, RWO and so on), in any letter case.
func ParseAccessMode(text string) (AccessMode, error) {
	switch mode := AccessMode(strings.ToLower(strings.TrimSpace(text))); mode {
	case SingleNodeWriter, SingleNodeSingleWriter, SingleNodeReaderOnly,
		MultiNodeReaderOnly, MultiNodeSingleWriter, MultiNodeMultiWriter:
		return mode, nil
	case "rwo", "readwriteonce", "single-node-multi-writer":
		return SingleNodeWriter, nil
	case "rwop", "readwriteoncepod":
		return SingleNodeSingleWriter, nil
	case "rox", "readonlymany":
		return MultiNodeReaderOnly, nil
	case "rwx", "readwritemany":
		return MultiNodeMultiWriter, nil
	}
	return "", Errorf(ErrInvalid, "unknown access mode %q: use %s (RWO), %s (RWOP), %s, %s (ROX), %s or %s (RWX)", text,
		SingleNodeWriter, SingleNodeSingleWriter, SingleNodeReaderOnly,
		MultiNodeReaderOnly, MultiNodeSingleWriter, MultiNodeMultiWriter)
}

// ReadOnly reports whether the mode allows no writer at all.
func (m AccessMode) ReadOnly() bool {
	return m == SingleNodeReaderOnly || m == MultiNodeReaderOnly
}

// MultiNode reports whether the mode allows several nodes at once.
func (m AccessMode) MultiNode() bool {
	return m == MultiNodeReaderOnly || m == MultiNodeSingleWriter || m == MultiNodeMultiWriter
}
