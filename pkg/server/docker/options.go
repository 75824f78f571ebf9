package docker

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-volumes/berth/pkg/internal/fileperm"
	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

const optionNames = "size, class, plugin, param.KEY, fs, block, access, mount-option, mkfs-option, " +
	"sub-path, owner, mode, secret[.PURPOSE], from-snapshot or clone"

var errUnknownOption = errors.New("there is no such option: use " + optionNames)

// parseOptions reads a volume's options, which are the flags of `berth create`.
func parseOptions(options map[string]string) (manager.ProvisionRequest, error) {
	var req manager.ProvisionRequest
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		key, value := spelling.Replace(strings.ToLower(name)), options[name]
		var err error
		if prefix, parameter, _ := strings.Cut(name, "."); strings.EqualFold(prefix, "param") && parameter != "" {
			err = addParameter(&req, parameter, value)
		} else if other, twice := seen[key]; twice {
			err = errors.New("it is also given as " + other + ": keep one")
		} else {
			seen[key] = name
			err = setOption(&req, key, value)
		}
		if err != nil {
			return manager.ProvisionRequest{}, volume.Errorf(volume.ErrInvalid, "option %.40q: %w", name, err)
		}
	}
	return req, nil
}

// spelling makes sub-path, sub_path and subPath one option.
var spelling = strings.NewReplacer("-", "", "_", "")

func setOption(req *manager.ProvisionRequest, key, value string) (err error) {
	if value == "" && slices.Contains([]string{"class", "plugin", "fs", "subpath", "fromsnapshot", "clone"}, key) {
		return errors.New("it is empty: give it a value, or leave it out") // as from an unset variable
	}
	switch key {
	case "size":
		req.Size, err = bytesize.Parse(value)
	case "class":
		req.Class = value
	case "plugin":
		req.Plugin = value
	case "param":
		// An engine keeps one value for each option, so several share it.
		for pair := range strings.SplitSeq(value, ",") {
			name, text, ok := strings.Cut(pair, "=")
			if !ok || name == "" {
				return errors.New("write param=KEY=VALUE, or param.KEY=VALUE for a value with a comma")
			}
			if err := addParameter(req, name, text); err != nil {
				return err
			}
		}
	case "fs":
		req.FS = value
	case "block":
		if req.Block = true; value != "" {
			if req.Block, err = strconv.ParseBool(value); err != nil {
				return errors.New("write true or false")
			}
		}
	case "access":
		req.Access, err = volume.ParseAccessMode(value)
	case "mountoption", "mountoptions":
		req.MountOptions = append(req.MountOptions, splitMountOptions(value)...)
	case "mkfsoption", "mkfsoptions":
		req.MkfsOptions = append(req.MkfsOptions, strings.Fields(value)...)
	case "subpath":
		req.SubPath = value
	case "owner":
		req.Owner = new(volume.Owner)
		req.Owner.UID, req.Owner.GID, err = fileperm.ParseOwner(value)
	case "mode":
		req.Mode = new(uint32)
		*req.Mode, err = fileperm.ParseMode(value)
	case "secret":
		return secretref.Set(&req.Secrets, "", value)
	case "fromsnapshot":
		req.FromSnapshot = value
	case "clone":
		req.Clone = value
	default:
		if purpose, ok := strings.CutPrefix(key, "secret."); ok {
			return secretref.Set(&req.Secrets, purpose, value)
		}
		return errUnknownOption
	}
	return err
}

func addParameter(req *manager.ProvisionRequest, name, value string) error {
	if _, twice := req.Parameters[name]; twice {
		return errors.New("a parameter is given twice: keep one")
	}
	if req.Parameters == nil {
		req.Parameters = map[string]string{}
	}
	req.Parameters[name] = value
	return nil
}

// splitMountOptions splits at commas outside double quotes, as mount does.
func splitMountOptions(text string) []string {
	var options []string
	start, quoted := 0, false
	for i, c := range text {
		if c == '"' {
			quoted = !quoted
		} else if c == ',' && !quoted {
			options, start = append(options, text[start:i]), i+1
		}
	}
	return slices.DeleteFunc(append(options, text[start:]), func(option string) bool { return option == "" })
}
