package disk

import (
	"regexp"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

var flagWithValue = regexp.MustCompile(`^(--?[A-Za-z][A-Za-z-]*) +(.+)$`)

// mkfsOptions turns options into arguments. "-L data" in one entry is two.
func mkfsOptions(options []string) ([]string, error) {
	var args []string
	for _, option := range options {
		// With a path, mkfs would format another device or copy the host's files.
		if strings.ContainsAny(option, "/\x00") {
			return nil, volume.Errorf(volume.ErrInvalid, "mkfs option %q names a path, and mkfs may touch only the volume: leave it out", option)
		}
		if parts := flagWithValue.FindStringSubmatch(option); parts != nil {
			args = append(args, parts[1:]...)
		} else {
			args = append(args, option)
		}
	}
	return args, nil
}

// mkfs is the run that makes a filesystem, with the options after Berth's own.
func (f filesystem) mkfs(name string, options []string) tool {
	args := slices.Concat(f.mkfsArgs, options)
	if f.driver == "ext4" {
		args = joinExtended(args)
	}
	return tool{name: "mkfs." + name, pkg: f.tools, args: append(args, toolDevice)}
}

// valueFlag splits a word of mke2fs's command line into the flags without a
// value, the first flag that takes one, and as much of that as is in the word.
var valueFlag = regexp.MustCompile(`^-([cjnqvDFKSV]*)([bdegilmorstzCEGIJLMNORTU])(.*)$`)

// joinExtended makes one -E of all, in their order, because most releases of
// mke2fs keep only the last. -R is its old name.
func joinExtended(args []string) []string {
	var rest, extended []string
	for len(args) > 0 {
		parts, words := valueFlag.FindStringSubmatch(args[0]), 1
		if parts != nil && parts[3] == "" && len(args) > 1 {
			parts[3], words = args[1], 2
		}
		if parts == nil || parts[3] == "" && words == 1 || parts[2] != "E" && parts[2] != "R" {
			rest = append(rest, args[:words]...)
		} else {
			if parts[1] != "" {
				rest = append(rest, "-"+parts[1])
			}
			extended = append(extended, strings.FieldsFunc(parts[3], func(r rune) bool { return r == ',' })...)
		}
		args = args[words:]
	}
	return slices.Concat([]string{"-E", strings.Join(extended, ",")}, rest)
}
