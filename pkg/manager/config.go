package manager

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Config is the argument of [Open]. Root and Plugins are required.
type Config struct {
	// Root is the directory for state and mount points. It is made if missing.
	Root string
	// Node is this node's name. It defaults to the name that the root last
	// had, and for a new root to the host name.
	Node    string
	Plugins []volume.Plugin
	// Layers are what a volume may have between its device and its filesystem, such as
	// encryption. [volume.Spec.Layer] selects one by name.
	Layers  []volume.Layer
	Classes map[string]Class
	// DefaultClass serves a request that names neither class nor plugin.
	// Without one, the first plugin does.
	DefaultClass string
	// Secrets resolves secret references. Without it, none can be used.
	Secrets volume.SecretResolver
	// Cluster shares the catalog with other nodes. The caller closes it, after
	// the manager.
	Cluster Cluster
	// Log defaults to discarding everything.
	Log *slog.Logger
	// Observe is called at the start and the end of each operation, plugin call
	// and checkpoint, from the goroutine that does the work. It must be quick.
	Observe func(volume.Event)
	// NoWait makes Open fail with [volume.ErrInUse] if another process has the
	// root, where it would otherwise wait its turn.
	NoWait bool
	// BootID replaces the kernel's boot id, to simulate a reboot in a test.
	BootID string
}

// Cluster is a store that several nodes share. Package cluster makes one.
type Cluster interface{ kv.Shared }

// Class is a named set of defaults. A volume keeps what its class said when
// the volume was made.
type Class struct {
	Plugin string `json:"plugin"`
	// Size is the default size in bytes.
	Size int64 `json:"size,omitempty"`
	Options
}

// Options say how a volume is used. Where a request and its class both give an
// option, the request's wins; parameters merge by name.
type Options struct {
	volume.Spec
	// SubPath, Owner and Mode are the defaults for the volume's claims.
	SubPath string        `json:"sub_path,omitempty"`
	Owner   *volume.Owner `json:"owner,omitempty"`
	Mode    *uint32       `json:"mode,omitempty"`
	// Labels are your own text, to find the volume by. They merge with the class's by
	// key.
	Labels map[string]string `json:"labels,omitempty"`
	Policy
	// Adopt lets a request with [ProvisionRequest.CheckBackend] import an
	// untracked backend volume of the same name.
	Adopt bool `json:"adopt,omitempty"`
}

// Policy says how a volume is guarded and looked after. Scratch volumes have none.
type Policy struct {
	// Protect refuses Delete, Forget, Wipe and Rollback.
	Protect bool `json:"protect,omitempty"`
	// Retain makes a Delete with [DeleteRequest.Reclaim] succeed and leave the volume.
	Retain bool `json:"retain,omitempty"`
	// KeepDeleted makes Delete only free the name, and destroy the volume after this time.
	KeepDeleted time.Duration `json:"keep_deleted,omitempty"`
	// Failover lets a claim fence a holder whose agent has been silent for this long.
	Failover time.Duration `json:"failover,omitempty"`
	// SnapshotEvery has Run take snapshots, and keep the newest SnapshotKeep of those.
	SnapshotEvery time.Duration `json:"snapshot_every,omitempty"`
	SnapshotKeep  int           `json:"snapshot_keep,omitempty"`
}

// ReconfigureRequest is the argument of [Manager.Reconfigure]. Its fields
// replace those of [Config]. Pass a plugin that has not changed as it is.
type ReconfigureRequest struct {
	Plugins      []volume.Plugin
	Classes      map[string]Class
	DefaultClass string
}

func (c Config) withDefaults() Config {
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if c.Observe == nil {
		c.Observe = func(volume.Event) {}
	}
	if c.Secrets == nil {
		c.Secrets = func(_ context.Context, ref string) (volume.Secret, error) {
			return nil, volume.Errorf(volume.ErrInvalid, "secret %q is needed, but no secret store is configured", ref)
		}
	}
	c.Secrets = orCallers(c.Secrets)
	return c
}

func (o Options) defaults() record.ClaimDefaults {
	return record.ClaimDefaults{SubPath: o.SubPath, Owner: o.Owner, Mode: o.Mode}
}

// set checks the plugins and classes, and starts none of them.
func (r ReconfigureRequest) set(log *slog.Logger, observe store.Observer) (*backend.Set, error) {
	set := &backend.Set{Classes: map[string]backend.Class{}, DefaultClass: r.DefaultClass}
	for _, plugin := range r.Plugins {
		set.Plugins = append(set.Plugins, backend.New(plugin, log, observe))
	}
	for name, class := range r.Classes {
		set.Classes[name] = backend.Class{Plugin: class.Plugin, Size: class.Size, Options: backend.Options{Spec: class.Spec, ClaimDefaults: class.defaults(), Labels: class.Labels, Policy: record.Policy(class.Policy), Adopt: class.Adopt}}
	}
	return set, set.Check()
}
