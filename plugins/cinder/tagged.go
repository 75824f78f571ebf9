package cinder

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// The metadata that Berth sets on volumes and snapshots.
const (
	keyPrefix = "berth."
	tokenKey  = keyPrefix + "token"
	nameKey   = keyPrefix + "name"
	originKey = keyPrefix + "origin"
)

// The metadata that Cinder sets.
const (
	backupKey   = "src_backup_id"
	readOnlyKey = "readonly"
)

// twinWindow is how soon after a volume another with its token must have been
// made, to pass for the work of a repeated request.
const twinWindow = 10 * time.Minute

// resource is what volumes and snapshots have in common.
type resource struct {
	ID, Name, Status string
	Metadata         map[string]string
	Created          time.Time
}

func volumeResource(v openstack.Volume) resource {
	return resource{v.ID, v.Name, v.Status, v.Metadata, v.CreatedAt}
}

func snapshotResource(s openstack.Snapshot) resource {
	return resource{s.ID, s.Name, s.Status, s.Metadata, s.CreatedAt}
}

func metadataOf(tags volume.Tags) map[string]string {
	return map[string]string{tokenKey: tags.Token, nameKey: tags.Name, originKey: tags.Origin}
}

func tagsOf(r resource) volume.Tags {
	if r.Metadata[tokenKey] == "" || isRestoredBackup(r) {
		return volume.Tags{}
	}
	return volume.Tags{Token: r.Metadata[tokenKey], Name: r.Metadata[nameKey], Origin: r.Metadata[originKey]}
}

// isRestoredBackup reports whether the volume has its metadata from another.
func isRestoredBackup(r resource) bool { return r.Metadata[backupKey] != "" }

// tagged makes and deletes volumes, or snapshots, by their token.
type tagged[T any] struct {
	*cloud
	kind   string
	common func(T) resource
	get    func(ctx context.Context, id string) (T, error)
	search func(ctx context.Context, key, value string) ([]T, error)
	remove func(ctx context.Context, id string) error
	// checkFree fails if something keeps the item from being deleted.
	checkFree func(context.Context, T) error
}

// find returns all that has the token, oldest first.
func (t tagged[T]) find(ctx context.Context, token string) ([]T, error) {
	found, err := t.search(ctx, tokenKey, token)
	// A filter that Cinder does not apply must not widen a deletion.
	found = slices.DeleteFunc(found, func(item T) bool { return token == "" || tagsOf(t.common(item)).Token != token })
	slices.SortFunc(found, func(a, b T) int {
		return cmp.Or(t.common(a).Created.Compare(t.common(b).Created), strings.Compare(t.common(a).ID, t.common(b).ID))
	})
	return found, err
}

// ensure returns the one item with the token once it is ready, calling create
// if there is none. One that fails is deleted.
func (t tagged[T]) ensure(ctx context.Context, token string, create func() (T, error)) (item T, err error) {
	if token == "" {
		return item, volume.Errorf(volume.ErrInvalid, "a %s needs a token", t.kind)
	}
	err = t.request(token, func() (bool, error) {
		found, err := t.find(ctx, token)
		first := slices.IndexFunc(found, func(item T) bool { return !isDoomed(t.common(item)) })
		if first >= 0 {
			item = found[first]
		}
		return first >= 0, err
	}).ensure(ctx, func() (err error) {
		item, err = create()
		return err
	})
	if err != nil {
		return item, err
	}
	id := t.common(item).ID
	if item, err = t.await(ctx, id, openstack.Creating, openstack.Downloading); err != nil {
		return item, openstack.Unsure(err)
	}
	if isDoomed(t.common(item)) {
		return item, volume.Errorf(volume.ErrUnavailable, "someone is deleting the new Cinder %s %s: try again", t.kind, id)
	}
	if t.common(item).Status == openstack.Error {
		reason := t.failure(ctx, "create the "+t.kind, id)
		if err := t.deleteAll(ctx, "", token); err != nil {
			return item, volume.Errorf(volume.ErrUnavailable, "%s; and deleting it failed: %s", reason.Error(), err.Error())
		}
		return item, reason
	}
	twins, err := t.find(ctx, token)
	for _, twin := range twins {
		if t.common(twin).ID != id && err == nil {
			err = t.delete(ctx, t.common(twin).ID)
		}
	}
	return item, openstack.Unsure(err)
}

func isDoomed(r resource) bool {
	return r.Status == openstack.Deleting || r.Status == openstack.ErrorDeleting
}

// await returns the item once it has none of the given statuses.
func (t tagged[T]) await(ctx context.Context, id string, statuses ...string) (item T, err error) {
	err = t.wait(ctx, "Cinder to finish with "+t.kind+" "+id, func() (bool, error) {
		item, err = t.get(ctx, id)
		return !slices.Contains(statuses, t.common(item).Status), err
	})
	return item, err
}

// deleteAll deletes the item with the given id, and any twin that a late
// request made of it. Without an id it deletes all that has the token.
func (t tagged[T]) deleteAll(ctx context.Context, id, token string) error {
	var found []T
	if token != "" {
		_, err := t.request(token, func() (_ bool, err error) {
			found, err = t.find(ctx, token)
			return len(found) > 0, err
		}).settle(ctx)
		if err != nil {
			return err
		}
	}
	original := slices.IndexFunc(found, func(item T) bool { return t.common(item).ID == id })
	// Twins go first, for only the original tells them from someone's copy.
	for i, item := range found {
		if id == "" || original >= 0 && i != original && bornTogether(t.common(item), t.common(found[original])) {
			if err := t.delete(ctx, t.common(item).ID); err != nil {
				return err
			}
		}
	}
	if id == "" {
		return nil
	}
	return t.delete(ctx, id)
}

func bornTogether(a, b resource) bool {
	return !a.Created.IsZero() && a.Name == b.Name && a.Created.Sub(b.Created).Abs() < twinWindow
}

// delete returns once Cinder no longer has the item.
func (t tagged[T]) delete(ctx context.Context, id string) error {
	item, err := t.await(ctx, id, openstack.Creating, openstack.Downloading, openstack.Extending, openstack.Deleting)
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	if err := t.checkFree(ctx, item); err != nil {
		return err
	}
	// A refusal may be the answer to the repeat of a request that worked.
	refusal := openstack.IgnoreNotFound(t.remove(ctx, id))
	if refusal != nil && !openstack.Refused(refusal) {
		return refusal
	}
	item, err = t.await(ctx, id, openstack.Deleting)
	switch status := t.common(item).Status; {
	case errors.Is(err, volume.ErrNotFound):
		return nil
	case err != nil:
		return openstack.Unsure(err)
	case status == openstack.ErrorDeleting:
		openstack.NoteEffect(ctx) // An earlier request may have destroyed a part of it.
		return volume.Errorf(volume.ErrNeedsRepair, "%s; an operator of the cloud must reset the state of %s", t.failure(ctx, "delete the "+t.kind, id).Error(), id)
	case refusal != nil:
		return volume.Errorf(volume.ErrConflict, "Cinder %s %s is %s, and %s", t.kind, id, status, refusal.Error())
	}
	return volume.NoEffect(volume.Errorf(volume.ErrInUse, "Cinder kept %s %s, as its backend does while other volumes depend on it: delete those made from it first", t.kind, id))
}
