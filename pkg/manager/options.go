package manager

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// checkText refuses text that a record or a system call would not carry whole.
func checkText(what string, texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return volume.Errorf(volume.ErrInvalid, "%s must be UTF-8 text with no NUL character", what)
		}
	}
	return nil
}

func checkMode(mode *uint32) error {
	if mode != nil && *mode > 0o7777 {
		return volume.Errorf(volume.ErrInvalid, "mode %#o has more than permission bits: use at most 07777", *mode)
	}
	return nil
}

func cleanSubPath(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	if !filepath.IsLocal(path) || len(path) > maxPathLength || checkText("", path) != nil {
		return "", volume.Errorf(volume.ErrInvalid, "the sub-path %.200q must be a relative path that stays inside the volume", path)
	}
	return filepath.Clean(path), nil
}

// normalized checks the options and returns a copy in canonical spelling.
func (o Options) normalized() (Options, error) {
	o.FS = strings.ToLower(o.FS)
	o.MountOptions, o.MkfsOptions, o.Parameters = slices.Clone(o.MountOptions), slices.Clone(o.MkfsOptions), maps.Clone(o.Parameters)
	o.Owner, o.Mode = copyOf(o.Owner), copyOf(o.Mode)
	err := cmp.Or(checkMode(o.Mode), checkText("a filesystem", o.FS), checkText("a mount option", o.MountOptions...), checkText("a mkfs option", o.MkfsOptions...))
	for name, value := range o.Parameters {
		err = cmp.Or(err, checkText("a parameter", name, value))
	}
	for _, ref := range secretref.ByPurpose(&o.Secrets) {
		err = cmp.Or(err, checkRef(*ref))
	}
	if err != nil {
		return o, err
	}
	if o.SubPath, err = cleanSubPath(o.SubPath); err != nil {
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

func (o Options) claimDefaults() record.ClaimDefaults {
	return record.ClaimDefaults{SubPath: o.SubPath, Owner: o.Owner, Mode: o.Mode}
}

// over returns o with the gaps filled from base, but for the parameters.
func (o Options) over(base Options) Options {
	if o.Block = o.Block || base.Block; !o.Block {
		o.FS, o.SubPath = cmp.Or(o.FS, base.FS), cmp.Or(o.SubPath, base.SubPath)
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
	o.Access, o.Owner, o.Mode = cmp.Or(o.Access, base.Access), cmp.Or(o.Owner, base.Owner), cmp.Or(o.Mode, base.Mode)
	o.Adopt = o.Adopt || base.Adopt
	inherited := secretref.ByPurpose(&base.Secrets)
	for purpose, own := range secretref.ByPurpose(&o.Secrets) {
		*own = cmp.Or(*own, *inherited[purpose])
	}
	return o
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

// parameters merges sets of parameters, later over earlier, spelling each name
// as the plugin does.
func (p described) parameters(sets ...map[string]string) (map[string]string, error) {
	var merged map[string]string
	known := slices.Clone(p.info.Parameters)
	for _, set := range sets {
		given := map[string]string{}
		for _, name := range slices.Sorted(maps.Keys(set)) {
			spelled := name
			if i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, name) }); i >= 0 {
				spelled = known[i]
			} else if p.info.AnyParameter && name != "" {
				known = append(known, name)
			} else {
				return nil, volume.Errorf(volume.ErrInvalid, "plugin %s has no parameter %q: it takes %s", p.Name(), name, listOrNone(p.info.Parameters))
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

// classFor returns the class that a request names or falls back on. A request
// that names only a plugin gets that plugin's own defaults.
func (s *setup) classFor(name, plugin string) (string, Class, error) {
	if name == "" && plugin == "" {
		name, plugin = s.defaultClass, s.plugins[0].Name()
		if name != "" {
			plugin = ""
		}
	}
	if name == "" {
		return "", Class{Plugin: plugin}, nil
	}
	class, err := s.class(name)
	if err != nil {
		return name, class, err
	}
	if plugin != "" && plugin != class.Plugin {
		return name, class, volume.Errorf(volume.ErrInvalid, "class %s belongs to plugin %s, not %s: name only one of the two", name, class.Plugin, plugin)
	}
	class.Options, err = class.normalized()
	return name, class, err
}

func defaultAccess(block bool) volume.AccessMode {
	if block {
		return volume.SingleNodeSingleWriter
	}
	return volume.SingleNodeWriter
}

// resolve applies a class and the plugin's defaults to normalized options, and
// checks the result against what the plugin offers.
func (t *task) resolve(p described, options, class Options, prepare volume.PrepareRequest) (_ Options, err error) {
	options = options.over(class)
	if options.Parameters, err = p.parameters(class.Parameters, options.Parameters); err != nil {
		return options, err
	}
	if options.Block {
		if options.FS != "" || options.SubPath != "" {
			return options, volume.Errorf(volume.ErrInvalid, "its class makes raw block volumes, which take no filesystem or sub-path")
		}
		if err := p.require(volume.CanBlock); err != nil {
			return options, err
		}
	}
	options.Access = cmp.Or(options.Access, defaultAccess(options.Block))
	if !slices.Contains(p.info.AccessModes, options.Access) {
		return options, volume.Errorf(volume.ErrUnsupported, "plugin %s does not offer the access mode %s: use %s", p.Name(), options.Access, listOrNone(p.info.AccessModes))
	}
	if preparer, ok := p.Plugin.(volume.Preparer); ok {
		prepare.Name, prepare.Spec = t.name, options.Spec
		if err := ask(t, p, "Prepare", preparer.Prepare, prepare, &options.Spec); err != nil {
			return options, err
		}
	}
	diskFilesystem := implements[volume.Formatter](p.Plugin) || slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs"}, options.FS)
	if !options.Block && diskFilesystem && options.Access.MultiNode() && !options.Access.ReadOnly() {
		return options, volume.Errorf(volume.ErrInvalid, "a disk filesystem that is written to cannot be mounted on two nodes: use another access mode than %s, or a raw block volume", options.Access)
	}
	return options, nil
}
