package nomad

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// SecretStore keeps secrets by reference, as a secretdir.Dir does. Its errors
// hold no secret, and match [fs.ErrInvalid] for one that it cannot keep.
type SecretStore interface {
	// Get fails with [fs.ErrNotExist] if there is no such secret.
	Get(ref string) (map[string]string, error)
	// Put makes or replaces a secret, durably and in one step.
	Put(ref string, values map[string]string) error
	// Remove succeeds if there is no such secret.
	Remove(ref string) error
}

const (
	// secretSpace begins the namespace of every inline secret. No Kubernetes
	// namespace has a dot, so imported secrets cannot meet these.
	secretSpace = "nomad.volumes"
	// tidyTimeout bounds the tidying that follows a request, even a cancelled one.
	tidyTimeout = 30 * time.Second
)

// add stores a volume's inline secret, if it has one, around the call that
// makes its record. A repeat that succeeds replaces the secret. A call that
// fails leaves the store as it was, unless it left a record that needs the secret.
func (s *server) add(ctx context.Context, name string, secret volume.Secret, record func(volume.SecretRefs) (manager.Volume, error)) (manager.Volume, error) {
	if len(secret) == 0 {
		return record(volume.SecretRefs{})
	}
	if s.secrets == nil {
		return manager.Volume{}, volume.Errorf(volume.ErrUnsupported, "volume %s: there is no secret store for its secrets: configure one", name)
	}
	defer s.lock(name)()

	existing, err := s.volume(ctx, name)
	if err != nil && !errors.Is(err, volume.ErrNotFound) {
		return manager.Volume{}, err
	}
	ref := existing.Secrets.Provision
	if !isInline(ref) || path.Base(ref) != name {
		if ref, err = s.freeRef(ctx, name); err != nil {
			return manager.Volume{}, err
		}
	}
	var refs volume.SecretRefs
	if err := secretref.Set(&refs, "", ref); err != nil {
		return manager.Volume{}, err
	}
	var old map[string]string
	if ref == existing.Secrets.Provision {
		if old, err = s.secrets.Get(ref); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return manager.Volume{}, err
		}
	}

	// A working volume's secret changes only once the request proves a repeat.
	if old != nil && existing.State != manager.StateCreating && existing.State != manager.StateDeleting {
		v, err := record(refs)
		if err == nil {
			err = s.put(ref, secret)
		}
		return v, err
	}
	// An unfinished one may be stuck for want of the right secret.
	if err := s.put(ref, secret); err != nil {
		return manager.Volume{}, err
	}
	v, err := record(refs)
	if err != nil {
		// The manager may have replaced the unfinished record with this request's.
		if now, unknown := s.volume(ctx, name); old != nil && (unknown != nil || now.ID == existing.ID) {
			err = errors.Join(err, s.put(ref, old))
		}
		s.removeUnused(ctx, ref)
	}
	return v, err
}

// remove runs a call that drops a volume's record, then removes its inline secret.
func (s *server) remove(ctx context.Context, name string, drop func() error) error {
	v, err := s.volume(ctx, name)
	if errors.Is(err, volume.ErrNotFound) && volume.CheckName("volume", name) == nil {
		s.release(ctx, secretSpace+"/"+name) // left by a volume that went another way
	}
	if err == nil {
		err = drop()
	}
	if err == nil {
		s.release(ctx, v.Secrets.Provision)
	}
	return err
}

// release removes ref if it is an inline secret that no record needs.
func (s *server) release(ctx context.Context, ref string) {
	if s.secrets == nil || !isInline(ref) {
		return
	}
	defer s.lock(path.Base(ref))()
	s.removeUnused(ctx, ref)
}

// lock waits until no other request may change the volume's secret.
func (s *server) lock(name string) (unlock func()) {
	s.names.Lock(name)
	return func() { _ = s.names.Unlock(name) } // fails only for a name that is not locked
}

// removeUnused is release for a caller that has the name's lock.
func (s *server) removeUnused(ctx context.Context, ref string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	used, err := s.inUse(ctx, ref)
	if err == nil && !used {
		err = s.secrets.Remove(ref)
	}
	if err != nil {
		s.log.Warn("kept a secret that may be unused", "secret", ref, "error", err)
	}
}

// freeRef names a new volume's secret. It is nomad.volumes/NAME, unless the
// snapshots or clones of an earlier volume of the name still need that.
func (s *server) freeRef(ctx context.Context, name string) (string, error) {
	ref := secretSpace + "/" + name
	for n := 2; ; n++ {
		if used, err := s.inUse(ctx, ref); err != nil || !used {
			return ref, err
		}
		ref = fmt.Sprintf("%s.%d/%s", secretSpace, n, name)
	}
}

// inUse reports whether ref is stored and a record needs it, or may: a damaged
// record cannot tell.
func (s *server) inUse(ctx context.Context, ref string) (bool, error) {
	if _, err := s.secrets.Get(ref); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	needs := func(state manager.State, refs volume.SecretRefs) bool {
		for _, named := range secretref.ByPurpose(&refs) {
			if *named == ref {
				return true
			}
		}
		return state == manager.StateDamaged
	}
	for _, deleted := range []bool{false, true} { // one that is kept needs its secret to be destroyed
		volumes, err := s.m.List(ctx, manager.ListRequest{Deleted: deleted})
		if err != nil || slices.ContainsFunc(volumes.Volumes, func(v manager.Volume) bool { return needs(v.State, v.Secrets) }) {
			return err == nil, err
		}
	}
	snapshots, err := s.m.ListSnapshots(ctx, manager.ListSnapshotsRequest{})
	return slices.ContainsFunc(snapshots.Snapshots, func(s manager.Snapshot) bool { return needs(s.State, s.Secrets) }), err
}

func (s *server) put(ref string, secret map[string]string) error {
	err := s.secrets.Put(ref, secret)
	if errors.Is(err, fs.ErrInvalid) {
		return volume.Errorf(volume.ErrInvalid, "%w", err)
	}
	return err
}

func isInline(ref string) bool {
	space, _, ok := strings.Cut(ref, "/")
	return ok && (space == secretSpace || strings.HasPrefix(space, secretSpace+"."))
}
