package ownership

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
)

func usesKey(id, node string) string { return record.Uses + id + "/" + node }

// Uses copies this node's claims to the cluster, for other nodes to show. It works
// in the background, so that a claim on a mounted volume never waits for it.
type Uses struct {
	Holds *Holds
	// Failed is called when claims could not be copied.
	Failed func()

	mu      sync.Mutex
	dirty   map[string]bool
	running bool
}

// Changed takes the store's feed.
func (u *Uses) Changed(key string) {
	if strings.HasPrefix(key, record.Claims) || strings.HasPrefix(key, record.Nodes) {
		u.Refresh(record.Part(key, 1))
	}
}

// Refresh has the claims of a volume copied soon.
func (u *Uses) Refresh(name string) {
	if u.Holds.Store.Cluster == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.dirty == nil {
		u.dirty = map[string]bool{}
	}
	u.dirty[name] = true
	u.running = u.running || u.Holds.Workers.Go(u.publishDirty)
}

func (u *Uses) publishDirty() {
	const grace = 2 * time.Second // for which a closing manager still tries
	workers := u.Holds.Workers
	ctx, cancel := context.WithCancel(workers.Closed)
	defer cancel()
	defer context.AfterFunc(workers.Closing, func() { workers.Clock.AfterFunc(grace, cancel) })()
	for {
		u.mu.Lock()
		names := u.dirty
		u.dirty, u.running = nil, len(names) > 0
		u.mu.Unlock()
		if len(names) == 0 {
			return
		}
		for name := range names {
			if err := u.Publish(ctx, name); err != nil && !errs.IsAny(err, store.ErrNoVolume, record.ErrDamaged, record.ErrNewer) {
				u.Holds.Log.Debug("cannot publish claims", "volume", name, "error", err)
				u.Failed()
			}
		}
	}
}

// Publish copies the claims of a volume now, unless it is in the middle of a step.
func (u *Uses) Publish(ctx context.Context, name string) error {
	const most = 200 // which keeps the list within etcd's limit on a value
	s := u.Holds.Store
	n, err := store.Read[record.Node](ctx, s.Local, record.Nodes+name)
	if n == nil || n.Top == record.Ground || n.Step != "" && n.LastError == "" {
		return err
	}
	claims, _, err := store.ReadAll[record.Claim](ctx, s.Local, record.Claims+name+"/")
	if err != nil {
		return err
	}
	claims = append([]*record.Claim{}, claims[:min(len(claims), most)]...)
	for _, claim := range claims {
		claim.Labels = nil
	}
	for {
		v, stored, err := s.Catalog.ByID(ctx, n.Volume.ID)
		if err != nil || !u.Holds.Valid(v, n.Epoch) {
			return err
		}
		// The guard keeps a late list from outliving the hold.
		err = s.Cluster.Commit(ctx, kv.Swap(record.Volumes+v.ID, stored, stored), store.Put(usesKey(v.ID, s.Self.Node), claims))
		if !errors.Is(err, kv.ErrChanged) {
			return err
		}
	}
}

// Published returns the claims that nodes have published, by volume id and node.
// The prefix narrows the ids.
func (u *Uses) Published(ctx context.Context, prefix string) (map[string]map[string][]*record.Claim, error) {
	if u.Holds.Store.Cluster == nil {
		return nil, nil
	}
	entries, err := u.Holds.Store.Cluster.List(ctx, record.Uses+prefix)
	uses := map[string]map[string][]*record.Claim{}
	for _, entry := range entries {
		id, node := record.Part(entry.Key, 1), record.Part(entry.Key, 2)
		if claims, err := record.Decode[[]*record.Claim](entry.Key, entry.Value); err == nil {
			if uses[id] == nil {
				uses[id] = map[string][]*record.Claim{}
			}
			uses[id][node] = *claims
		}
	}
	return uses, err
}
