package conformance

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
)

// subject is a backend volume, and what the suite knows to be in it.
type subject struct {
	volume.Volume
	request volume.ProvisionRequest
	// blank says that it has no filesystem yet. Seed gives its sample file, if it has one.
	blank bool
	seed  string
	// made says that the backend may have it.
	made bool
	// contested says that both nodes may have a device of it.
	contested bool
}

// tags have the longest origin that the manager may give.
func (s *suite) tags(role string) volume.Tags {
	return volume.Tags{Token: uuid.NewString(), Name: s.prefix + role, Origin: "volumetest-" + strings.Repeat("o", 244)}
}

// draft returns a volume that is yet to be prepared and made.
func (s *suite) draft(role string) *subject {
	tags, spec := s.tags(role), s.Options.Spec
	spec.Parameters = map[string]string{} // not nil, so that a write to it shows
	maps.Copy(spec.Parameters, s.Options.Parameters)
	spec.MountOptions, spec.MkfsOptions = slices.Clone(spec.MountOptions), slices.Clone(spec.MkfsOptions)
	return &subject{
		Volume:  volume.Volume{ID: tags.Token, Name: tags.Name, Spec: spec, Tags: tags},
		request: volume.ProvisionRequest{Tags: tags, Size: s.Size}, blank: true,
	}
}

// prepare completes a draft, and sees to it that whatever is made of it goes again.
func (s *suite) prepare(v *subject) error {
	if has[volume.Preparer](s.first) {
		spec, err := ask(s.first, "Prepare", volume.Preparer.Prepare, volume.PrepareRequest{Name: v.Name, Spec: v.Spec, Size: v.request.Size, Blank: v.blank})
		if err != nil {
			return err
		}
		prepares.require(spec.Block == v.Block && spec.Access == v.Access && len(spec.MountOptions) >= len(v.MountOptions),
			"Prepare dropped the access mode, raw block or a mount option: it turned %+v into %+v", v.Spec, spec)
		v.Spec = spec
	}
	v.request.Spec = v.Spec
	s.later(func() { s.discard(v) })
	return nil
}

// create makes a volume, or takes the one that the configuration names.
func (s *suite) create(v *subject) *subject {
	prepares.must("Prepare", s.prepare(v))
	if s.can(volume.CanProvision) {
		provisions.must("Provision", s.provision(v))
		return v
	}
	if v.Handle, v.Tags = s.Handle, (volume.Tags{}); has[volume.Validator](s.first) {
		found, err := s.first.lookUp(v)
		validates.must("Validate", err)
		v.learn(found)
	}
	return v
}

// provision makes one call of Provision, and keeps the result.
func (s *suite) provision(v *subject) error {
	v.made = true
	got, err := ask(s.first, "Provision", volume.Provisioner.Provision, v.request)
	if err != nil {
		v.Handle = cmp.Or(v.Handle, got.Handle)
		return err
	}
	if v.Handle != "" && got.Handle != v.Handle {
		twin := *v
		twin.learn(got)
		s.later(func() { s.discard(&twin) })
		sameToken.require(false, "Provision gave the handle %q, and its repeat %q", v.Handle, got.Handle)
	}
	got.Size = max(cmp.Or(got.Size, v.request.Size), v.Size)
	v.learn(got)
	provisions.require(got.Handle != "" && got.Size >= v.request.Size, "Provision of %d bytes gave the handle %q and %d bytes", v.request.Size, got.Handle, got.Size)
	return nil
}

func (v *subject) learn(got volume.Volume) {
	v.Handle, v.Identity, v.Size, v.Context, v.Topology = got.Handle, got.Identity, got.Size, got.Context, got.Topology
}

// unfinished is the volume as the manager knows it before Provision has answered.
func (v *subject) unfinished() volume.Volume {
	return volume.Volume{ID: v.ID, Name: v.Name, Spec: v.Spec, Tags: v.Tags}
}

func (s *suite) deleteVolume(v volume.Volume) error {
	return tell(s.first, "Delete", volume.Deleter.Delete, volume.DeleteRequest{Volume: v})
}

// destroy deletes a volume as the manager does: by its token if it has no
// handle, or else by the handle that a replay of Provision gives.
func (s *suite) destroy(v *subject) error {
	err := s.deleteVolume(v.Volume)
	if v.Handle == "" && errors.Is(err, volume.ErrUnsupported) {
		v.request.NoWait = false
		if err = s.provision(v); v.Handle != "" {
			err = s.deleteVolume(v.Volume)
		} else if madeNothing(err) {
			err = nil
		}
	}
	v.made = err != nil
	return err
}

func madeNothing(err error) bool {
	return isAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNotFound, volume.ErrNoSpace)
}

func (s *suite) discard(v *subject) {
	if !v.made {
		return
	} else if !s.can(volume.CanDelete) {
		s.note("the plugin cannot delete, so remove %q yourself", v.Handle)
		return
	}
	err := errors.New("Delete did not return")
	defer func() {
		if err != nil {
			s.leave("the volume "+v.Name+" "+v.Handle, err)
		}
	}()
	if err = s.destroy(v); !s.failed() {
		deletes.must("Delete", err)
	}
}

// lookUp calls Validate with what an import gives.
func (n *node) lookUp(v *subject) (volume.Volume, error) {
	request := volume.ValidateRequest{Volume: volume.Volume{Spec: v.Spec, Handle: v.Handle, Context: v.Context}}
	found, err := ask(n, "Validate", volume.Validator.Validate, request)
	if request.Unconfirmed = unconfirmed(err); request.Unconfirmed {
		return ask(n, "Validate", volume.Validator.Validate, request)
	}
	return found, err
}

// unconfirmed reports whether a backend has a volume, but does not confirm a use
// of it. Some confirm less than they serve.
func unconfirmed(err error) bool {
	return slices.Contains(volume.Remedies(err), volume.DoNoValidate.Here())
}

// list returns the volumes of every page, by handle.
func (n *node) list(pageSize int) map[string]volume.Volume {
	all, tokens, starts := map[string]volume.Volume{}, map[string]bool{}, 1
	for request := (volume.ListRequest{Parameters: n.s.Options.Parameters, Secrets: n.s.Options.Secrets, PageSize: pageSize}); ; {
		page, err := ask(n, "List", volume.Lister.List, request)
		if errors.Is(err, volume.ErrConflict) {
			listExpires.require(starts < 3, "%d listings in a row ended in a conflict: %v", starts, err)
			request.PageToken, tokens, starts = "", map[string]bool{}, starts+1
			continue
		}
		lists.must("List", err)
		lists.require(pageSize == 0 || len(page.Volumes) <= pageSize, "List gave %d volumes for a page of %d", len(page.Volumes), pageSize)
		for _, v := range page.Volumes {
			all[v.Handle] = v
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return all
		}
		lists.require(!tokens[request.PageToken], "List gave the page token %q twice, and so never ends", request.PageToken)
		tokens[request.PageToken] = true
	}
}

// unlisted requires that List, if there is one, does not show the volume.
func (s *suite) unlisted(r rule, v *subject, when string) {
	if s.can(volume.CanList) {
		for handle, listed := range s.first.list(0) {
			r.require(listed.Tags.Token != v.Tags.Token && (v.Handle == "" || handle != v.Handle), "%s, List has the volume %q", when, handle)
		}
	}
}
