package volume

import (
	"context"
	"log/slog"
)

const redacted = "[redacted]"

// Secret holds one secret's entries by key. It prints, logs and marshals as a
// placeholder.
type Secret map[string]string

// String hides the secret.
func (Secret) String() string { return redacted }

// GoString hides the secret.
func (Secret) GoString() string { return redacted }

// LogValue hides the secret.
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// MarshalText hides the secret.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// SecretResolver returns the secret that a reference names. A reference is
// NAME or NAMESPACE/NAME. Plugins resolve on each use, so that a secret can be
// rotated.
type SecretResolver func(ctx context.Context, ref string) (Secret, error)

// SecretRefs names the secret for each purpose. An empty one means the
// plugin's own default.
type SecretRefs struct {
	// Provision serves to create, validate and delete the volume and its snapshots.
	Provision string `json:"provision,omitempty"`
	Attach    string `json:"attach,omitempty"`
	// Stage serves to connect and stage the volume on a node.
	Stage   string `json:"stage,omitempty"`
	Publish string `json:"publish,omitempty"`
	Expand  string `json:"expand,omitempty"`
	// Snapshot and ExpandNode serve a backend that needs other secrets than
	// Provision for snapshots, and than Expand for the node's half of growth.
	Snapshot   string `json:"snapshot,omitempty"`
	ExpandNode string `json:"expand_node,omitempty" yaml:"expandNode"`
}
