package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Import validates an existing backend volume and gives it a name. The same
// request again succeeds. Unless the request allows it, the volume is never
// formatted and never deleted.
func (m *Manager) Import(ctx context.Context, request ImportRequest) (Volume, error) {
	return operate(ctx, m, "Import", request.Name, func(t *task) (Volume, error) {
		return t.view(t.importVolume(request, false))
	})
}

func (t *task) importInline(request ImportRequest) (*record.Volume, error) {
	if request.Own || request.DryRun || request.Name != "" && request.Name != t.name {
		return nil, volume.Errorf(volume.ErrInvalid, "an inline volume takes its name from the claim, and cannot be owned or a dry run")
	}
	return t.importVolume(request, true)
}

func (t *task) importVolume(request ImportRequest, inline bool) (_ *record.Volume, err error) {
	if request.Options, err = request.normalized(); err != nil {
		return nil, err
	}
	if request.Handle == "" {
		return nil, volume.Errorf(volume.ErrInvalid, "a handle is required: `berth discover` lists what the backends have")
	}
	if err := checkText("a handle", request.Handle); err != nil {
		return nil, err
	}
	asked := record.Request{
		Class: request.Class, Plugin: request.Plugin, Spec: request.Spec, Defaults: request.claimDefaults(),
		Handle: request.Handle, Own: request.Own, FormatIfBlank: request.FormatIfBlank,
	}
	for {
		have, err := t.m.catalog.get(t.ctx, t.name)
		if err := ignore(err, errNoVolume); err != nil {
			return nil, err
		}
		if have != nil && have.Phase != record.Ready {
			return nil, checkReady(have)
		}
		if have != nil && have.Inline == inline && same(have.Request, asked) {
			return have, nil
		}
		v, err := t.validate(request, asked)
		if err != nil {
			return nil, err
		}
		v.Inline = inline
		if have != nil {
			return have, checkSameImport(have, v)
		}
		if err := t.checkUntracked(v); err != nil || request.DryRun {
			return v, err
		}
		if err := t.m.keepReceipt(v.ID, record.Receipt{Volume: v}); err != nil {
			return nil, err
		}
		if err = t.m.catalog.insert(t.ctx, "imported", v); err == nil {
			t.m.log.Info("imported", "volume", t.name, "plugin", v.Plugin, "handle", v.Handle)
			return v, nil
		}
		if err := cmp.Or(t.m.root.DropReceipt(v.ID), ignore(err, kv.ErrChanged)); err != nil {
			return nil, err
		}
	}
}

func checkSameImport(have, want *record.Volume) error {
	if have.Plugin != want.Plugin || have.Handle != want.Handle {
		return volume.Errorf(volume.ErrConflict, "that name belongs to %q of plugin %s: choose another", have.Handle, have.Plugin)
	}
	if !same(have.Spec, want.Spec) || !same(have.Defaults, want.Defaults) || have.Owned != want.Owned || have.Inline != want.Inline ||
		have.Request.FormatIfBlank != want.Request.FormatIfBlank {
		return volume.Errorf(volume.ErrConflict, "it is known with other settings: to change them, run `berth forget %s` and import it again", have.Name)
	}
	return nil
}

// validate asks the backend about the volume and returns a record for it.
func (t *task) validate(request ImportRequest, asked record.Request) (*record.Volume, error) {
	v := t.newRecord(record.Ready, asked)
	var class Class
	var err error
	if v.Class, class, err = t.setup.classFor(request.Class, request.Plugin); err != nil {
		return nil, err
	}
	p, err := t.setup.describe(t.ctx, class.Plugin)
	if err != nil {
		return nil, err
	}
	options, err := t.resolve(p, request.Options, class.Options, volume.PrepareRequest{Blank: request.FormatIfBlank})
	if err != nil {
		return nil, err
	}
	t.m.furnish(v, p, options)
	v.Owned, v.Contents = request.Own, record.Formatted
	if request.FormatIfBlank {
		v.Contents = record.Blank
	}
	found := v.Volume
	found.Handle, found.Size, found.Context, found.Topology = request.Handle, request.Size, maps.Clone(request.Context), slices.Clone(request.Topology)
	given := found
	if validator, ok := p.Plugin.(volume.Validator); ok {
		if err := ask(t, p, "Validate", validator.Validate, volume.ValidateRequest{Volume: given}, &found); err != nil {
			return nil, err
		}
	}
	found.Handle, found.Size = cmp.Or(found.Handle, given.Handle), cmp.Or(found.Size, given.Size)
	if len(found.Context) == 0 {
		found.Context = given.Context
	}
	if len(found.Topology) == 0 {
		found.Topology = given.Topology
	}
	t.m.learn(v, found)
	v.Tags = found.Tags
	return v, nil
}

// checkUntracked fails if a record has v's backend volume, or is about to.
func (t *task) checkUntracked(v *record.Volume) error {
	if err := t.m.catalog.checkAliases(t.ctx, v); err != nil || v.Tags.Token == "" {
		return err
	}
	snapshot, err := t.m.snapshot(t.ctx, v.Tags.Name)
	if err := ignore(err, volume.ErrInvalid); err != nil {
		return err
	}
	if snapshot != nil && snapshot.Tags.Token == v.Tags.Token && snapshot.Plugin == v.Plugin {
		return volume.Errorf(volume.ErrConflict, "%q is snapshot %s: make a volume of it with `berth create %s --from-snapshot %[2]s`", v.Handle, v.Tags.Name, v.Name)
	}
	maker, _, err := t.m.catalog.byID(t.ctx, v.Tags.Token)
	if err == nil && maker.Handle == "" {
		return volume.Errorf(volume.ErrConflict, "%q belongs to the unfinished volume %s: run `berth recover`", v.Handle, maker.Name)
	}
	return ignore(err, errNoVolume)
}

// checkTwin looks for an untracked backend volume with the name of the one
// about to be made, and imports it or refuses to go on.
func (t *task) checkTwin(v *record.Volume, request ProvisionRequest, adopt bool) (*record.Volume, error) {
	p, err := t.setup.describe(t.ctx, v.Plugin)
	if err != nil || !p.can(volume.CanList) {
		return nil, err
	}
	listed, err := listBackend(t.ctx, p, volume.ListRequest{Parameters: v.Parameters, Secrets: v.Secrets})
	if err != nil {
		return nil, err
	}
	var twins []string
	for _, found := range listed {
		if cmp.Or(found.Name, found.Tags.Name) != t.name {
			continue
		}
		err := t.m.catalog.checkAliases(t.ctx, &record.Volume{Aliases: t.m.aliases(v.Plugin, p.info.Local, found)})
		if err == nil {
			twins = append(twins, found.Handle)
		} else if !errors.Is(err, errAliased) {
			return nil, err
		}
	}
	if len(twins) == 0 {
		return nil, nil
	}
	if !adopt || len(twins) > 1 || v.Contents != record.Blank {
		return nil, volume.Errorf(volume.ErrConflict, "the backend has %d untracked volume(s) of that name: choose another name, or run `berth import %s --plugin %s --handle %s`",
			len(twins), t.name, v.Plugin, shellQuote(twins[0]))
	}
	return t.importVolume(ImportRequest{Class: v.Class, Plugin: v.Plugin, Handle: twins[0], Options: request.Options}, false)
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9._/:@-]+$`)

// shellQuote makes text safe in a command that a person may paste.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
