package backend

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Options say how a volume is used, in a request or in a class.
type Options struct {
	volume.Spec
	record.ClaimDefaults
	Labels map[string]string
	Policy record.Policy
	Adopt  bool
}

// MaxPath is the length of the longest path that the kernel takes.
const MaxPath = 4095

// CheckText refuses text that a record or a system call would not carry whole.
func CheckText(what string, texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return volume.Errorf(volume.ErrInvalid, "%s must be UTF-8 text with no NUL character", what)
		}
	}
	return nil
}

// CheckPairs is CheckText for the keys and values of a map.
func CheckPairs(what string, pairs map[string]string) (err error) {
	for key, value := range pairs {
		err = cmp.Or(err, CheckText(what, key, value))
	}
	return err
}

// CheckLabels refuses labels that are not text, or too much of it.
func CheckLabels(labels map[string]string) error {
	const most = 64 << 10
	size := 0
	for key, value := range labels {
		size += len(key) + len(value)
	}
	if size > most {
		return volume.Errorf(volume.ErrInvalid, "the labels take %d bytes: use at most %d", size, most)
	}
	return CheckPairs("a label", labels)
}

// Merged returns a new map with the pairs of base and, over them, of own. It is nil if empty.
func Merged(base, own map[string]string) map[string]string {
	if len(base)+len(own) == 0 {
		return nil
	}
	merged := maps.Collect(maps.All(base))
	maps.Copy(merged, own)
	return merged
}

// CopyOf returns a pointer to a copy of the value, or nil for nil.
func CopyOf[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}

// CleanDefaults checks how a claim sees its volume, and returns a copy in canonical spelling.
func CleanDefaults(d record.ClaimDefaults) (record.ClaimDefaults, error) {
	if d.Mode != nil && *d.Mode > 0o7777 {
		return d, volume.Errorf(volume.ErrInvalid, "mode %#o has more than permission bits: use at most 07777", *d.Mode)
	}
	if d.Owner, d.Mode = CopyOf(d.Owner), CopyOf(d.Mode); d.SubPath == "" {
		return d, nil
	}
	if !filepath.IsLocal(d.SubPath) || len(d.SubPath) > MaxPath || CheckText("", d.SubPath) != nil {
		return d, volume.Errorf(volume.ErrInvalid, "the sub-path %.200q must be a relative path that stays inside the volume", d.SubPath)
	}
	d.SubPath = filepath.Clean(d.SubPath)
	return d, nil
}

// Normalized checks the options and returns a copy in canonical spelling.
func (o Options) Normalized() (Options, error) {
	o.FS, o.Labels = strings.ToLower(o.FS), maps.Clone(o.Labels)
	o.MountOptions, o.MkfsOptions, o.Parameters = slices.Clone(o.MountOptions), slices.Clone(o.MkfsOptions), maps.Clone(o.Parameters)
	var err error
	o.ClaimDefaults, err = CleanDefaults(o.ClaimDefaults)
	err = cmp.Or(err, CheckText("a filesystem", o.FS), CheckText("a mount option", o.MountOptions...),
		CheckText("a mkfs option", o.MkfsOptions...), CheckPairs("a parameter", o.Parameters), CheckLabels(o.Labels), checkRef(o.Layer.Secret))
	for _, ref := range secretref.ByPurpose(&o.Secrets) {
		err = cmp.Or(err, checkRef(*ref))
	}
	if err != nil {
		return o, err
	}
	if o.Block && (o.FS != "" || len(o.MountOptions)+len(o.MkfsOptions) > 0 || o.SubPath != "") {
		return o, volume.Errorf(volume.ErrInvalid, "a raw block volume takes no filesystem, mount option, mkfs option or sub-path")
	}
	if o.Access != "" {
		o.Access, err = volume.ParseAccessMode(string(o.Access))
	}
	return o, err
}

// checkRef does not quote a bad reference, which may be a pasted secret.
func checkRef(ref string) error {
	for _, part := range strings.SplitN(ref, "/", 2) {
		if ref != "" && volume.CheckName("secret", part) != nil {
			return volume.Errorf(volume.ErrInvalid, "a secret is given by its name, as NAME or NAMESPACE/NAME, in letters, digits, '.', '_' and '-'")
		}
	}
	return nil
}

// Normalize is [Options.Normalized] for the options of a request.
func Normalize(r *record.Request) error {
	o, err := OptionsOf(r).Normalized()
	r.Spec, r.Defaults, r.Labels = o.Spec, o.ClaimDefaults, o.Labels
	return err
}

// OptionsOf returns the options of a request.
func OptionsOf(r *record.Request) Options {
	return Options{Spec: r.Spec, ClaimDefaults: r.Defaults, Labels: r.Labels, Policy: r.Policy}
}

// Over returns o with the gaps filled from base, but for the parameters, and
// with the default access mode if neither has one.
func (o Options) Over(base Options) Options {
	access := volume.SingleNodeSingleWriter
	if o.Block = o.Block || base.Block; !o.Block {
		o.FS, o.SubPath, access = cmp.Or(o.FS, base.FS), cmp.Or(o.SubPath, base.SubPath), volume.SingleNodeWriter
		// One filesystem's options are of no use to another.
		if base.FS == "" || base.FS == o.FS {
			if len(o.MountOptions) == 0 {
				o.MountOptions = base.MountOptions
			}
			if len(o.MkfsOptions) == 0 {
				o.MkfsOptions = base.MkfsOptions
			}
		}
	}
	o.Access, o.Owner, o.Mode = cmp.Or(o.Access, base.Access, access), cmp.Or(o.Owner, base.Owner), cmp.Or(o.Mode, base.Mode)
	o.Adopt, o.Labels = o.Adopt || base.Adopt, Merged(base.Labels, o.Labels)
	o.Policy, o.Layer = o.Policy.Over(base.Policy), cmp.Or(o.Layer, base.Layer)
	inherited := secretref.ByPurpose(&base.Secrets)
	for purpose, own := range secretref.ByPurpose(&o.Secrets) {
		*own = cmp.Or(*own, *inherited[purpose])
	}
	return o
}

// Resolve applies a class and the plugin's defaults to normalized options, and
// checks the result against what the plugin offers.
func (d Described) Resolve(ctx context.Context, options, class Options, prepare volume.PrepareRequest) (_ Options, err error) {
	options = options.Over(class)
	if options.Parameters, err = d.Parameters(class.Parameters, options.Parameters); err != nil {
		return options, err
	}
	if options.Block {
		if options.FS != "" || options.SubPath != "" {
			return options, volume.Errorf(volume.ErrInvalid, "its class makes raw block volumes, which take no filesystem or sub-path")
		}
		if err := d.Require(volume.CanBlock); err != nil {
			return options, err
		}
	}
	if err := cmp.Or(options.Policy.Check(), d.checkLayer(options)); err != nil {
		return options, err
	} else if options.Policy.SnapshotEvery > 0 && !d.Can(volume.CanSnapshot) {
		return options, d.Require(volume.CanSnapshot)
	}
	if !slices.Contains(d.Info.AccessModes, options.Access) {
		return options, volume.Errorf(volume.ErrUnsupported, "plugin %s does not offer the access mode %s: use %s", d.Name, options.Access, errs.List(d.Info.AccessModes))
	}
	if prepare.Spec = options.Spec; d.Prepare != nil {
		if options.Spec, err = d.Prepare(ctx, prepare); err != nil {
			return options, err
		}
		options.Layer = prepare.Spec.Layer // which is not the plugin's to drop
	}
	diskFilesystem := d.Format != nil || slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs"}, options.FS)
	if !options.Block && diskFilesystem && options.Access.MultiNode() && !options.Access.ReadOnly() {
		return options, volume.Errorf(volume.ErrInvalid, "a disk filesystem that is written to cannot be mounted on two nodes: use another access mode than %s, or a raw block volume", options.Access)
	}
	return options, nil
}

// Parameters merges sets of parameters, later over earlier, spelling each name
// as the plugin does.
func (d Described) Parameters(sets ...map[string]string) (map[string]string, error) {
	var merged map[string]string
	known := slices.Clone(d.Info.Parameters)
	for _, set := range sets {
		given := map[string]string{}
		for _, name := range slices.Sorted(maps.Keys(set)) {
			spelled := name
			if i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, name) }); i >= 0 {
				spelled = known[i]
			} else if d.Info.AnyParameter && name != "" {
				known = append(known, name)
			} else {
				return nil, volume.Errorf(volume.ErrInvalid, "plugin %s has no parameter %q: it takes %s", d.Name, name, errs.List(d.Info.Parameters))
			}
			if earlier, twice := given[spelled]; twice && earlier != set[name] {
				return nil, volume.Errorf(volume.ErrInvalid, "parameter %q is given twice with different values: keep one", spelled)
			}
			given[spelled] = set[name]
		}
		if merged == nil && len(given) > 0 {
			merged = map[string]string{}
		}
		maps.Copy(merged, given)
	}
	return merged, nil
}
