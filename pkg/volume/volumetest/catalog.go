package volumetest

import (
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (s *suite) list(t *testing.T) {
	s.sharedVolume(t)
	known, err := s.manager.List(s.ctx(t), manager.ListRequest{})
	check(t, "List", err)
	lister := s.plugin.(volume.Lister)
	// Two pages show that paging works, however much the backend holds.
	whole := s.listAll(t, lister, 0)
	paged := s.listAll(t, lister, (len(whole)+1)/2)
	for _, v := range known.Volumes {
		if _, ok := whole[v.Handle]; !ok {
			t.Fatalf("List leaves out %q", v.Handle)
		}
		if _, ok := paged[v.Handle]; !ok {
			t.Fatalf("List in small pages leaves out %q", v.Handle)
		}
	}

	found, err := s.manager.Discover(s.ctx(t), manager.DiscoverRequest{})
	check(t, "Discover", err)
	if len(found.Missing)+len(found.Failed) > 0 {
		t.Fatalf("Discover misses %v and failed for %v", found.Missing, found.Failed)
	}
	for _, v := range known.Volumes {
		if slices.ContainsFunc(found.Volumes, func(b manager.BackendVolume) bool { return b.Handle == v.Handle }) {
			t.Fatalf("Discover takes %q for a volume without a record", v.Handle)
		}
	}
}

// listAll returns the volumes of every page, by handle.
func (s *suite) listAll(t *testing.T, lister volume.Lister, pageSize int) map[string]volume.Volume {
	t.Helper()
	all := map[string]volume.Volume{}
	ctx := s.ctx(t)
	for req := (volume.ListRequest{Parameters: s.Options.Parameters, PageSize: pageSize}); ; {
		page, err := lister.List(ctx, req)
		check(t, "List", err)
		if pageSize > 0 && len(page.Volumes) > pageSize {
			t.Fatalf("List gave %d volumes for a page of %d", len(page.Volumes), pageSize)
		}
		for _, v := range page.Volumes {
			all[v.Handle] = v
		}
		if req.PageToken = page.NextPageToken; req.PageToken == "" {
			return all
		}
		check(t, "List never came to a last page", ctx.Err())
	}
}

func (s *suite) capacity(t *testing.T) {
	room, err := s.plugin.(volume.CapacityReporter).Capacity(s.ctx(t), volume.CapacityRequest{Spec: s.Options.Spec})
	check(t, "Capacity", err)
	if !room.Unlimited && (room.Available <= 0 || room.Total != 0 && room.Total < room.Available) {
		t.Fatalf("the capacity %+v does not add up for a backend with room", room)
	}
}

// reimport forgets the shared volume and imports it as someone else's.
func (s *suite) reimport(t *testing.T) {
	v := s.released(t)
	req := manager.ImportRequest{Name: v.Name, Handle: v.Handle, Options: s.Options, Size: v.Size, Context: v.Context, Topology: v.Topology}
	s.disowned = new(req)
	_, err := s.manager.Forget(s.ctx(t), manager.ForgetRequest{Volume: v.Name})
	check(t, "Forget", err)
	s.restart(t)

	readOnly := s.offers(volume.SingleNodeReaderOnly)
	if readOnly {
		req.Access = volume.SingleNodeReaderOnly
	} else {
		t.Logf("left out a read-only volume: the plugin lacks %s", volume.SingleNodeReaderOnly)
	}
	imported, err := s.manager.Import(s.ctx(t), req)
	if unconfirmed(err) {
		t.Logf("the import needs NoValidate: %v", err)
		req.NoValidate = true
		imported, err = s.manager.Import(s.ctx(t), req)
	}
	check(t, "Import", err)
	if imported.Handle != v.Handle || imported.Size != v.Size || imported.Owned {
		t.Fatalf("Import gave %+v, want the handle %q and the size %d, not owned", imported, v.Handle, v.Size)
	}
	req.Name = s.prefix + "alias"
	_, err = s.manager.Import(s.ctx(t), req)
	wantError(t, "Import under a second name", err, volume.ErrConflict)
	_, err = s.manager.Delete(s.ctx(t), manager.DeleteRequest{Volume: v.Name})
	wantError(t, "Delete of an imported volume", err, volume.ErrConflict)

	if path := s.mounted(t); readOnly {
		wantReadOnly(t, path)
	}
	s.released(t)
	check(t, "importing the volume to own it", s.own(t))
}

func (s *suite) delete(t *testing.T) {
	v := s.released(t)
	s.destroy(t, v.Name)
	s.shared = ""
	s.wantGone(t, s.plugin, volume.Volume{Spec: s.Options.Spec, Handle: v.Handle, Context: v.Context})
}

// wantGone checks that the backend no longer has the volume.
func (s *suite) wantGone(t *testing.T, plugin volume.Plugin, v volume.Volume) {
	t.Helper()
	if validator, ok := plugin.(volume.Validator); ok {
		var warnings []string
		ctx := volume.WithWarnings(s.ctx(t), func(text string) { warnings = append(warnings, text) })
		_, err := validator.Validate(ctx, volume.ValidateRequest{Volume: v, Unconfirmed: true})
		if err == nil && len(warnings) > 0 && !s.can(volume.CanList) {
			t.Logf("left out the check that the volume is gone, as the plugin cannot tell and says so: %q", warnings)
			return
		}
		wantError(t, "Validate of a deleted volume", err, volume.ErrNotFound)
	}
	if s.can(volume.CanList) {
		if _, ok := s.listAll(t, plugin.(volume.Lister), 0)[v.Handle]; ok {
			t.Fatalf("List still has the deleted volume %q", v.Handle)
		}
	}
}
