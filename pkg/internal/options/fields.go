package options

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/fileperm"
	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

// field is an option's place in a request.
type field struct {
	set func(r *request, key, text string) error
	// get returns the texts that [Option.SetArgument] takes to give the same value.
	get func(*request) []string
}

func single[T comparable](parse func(string) (T, error), format func(T) string, of func(*request) *T) field {
	return field{
		set: func(r *request, _, text string) (err error) {
			*of(r), err = parse(text)
			return err
		},
		get: func(r *request) []string {
			if unset := new(T); *of(r) == *unset {
				return nil
			}
			return []string{format(*of(r))}
		},
	}
}

func text(of func(*request) *string) field {
	return single(func(text string) (string, error) { return text, nil }, func(text string) string { return text }, of)
}

func duration(of func(*request) *time.Duration) field {
	return single(parseDuration, formatDuration, of)
}

func list(of func(*request) *[]string) field {
	return field{
		set: func(r *request, _, text string) error {
			*of(r) = append(*of(r), text)
			return nil
		},
		get: func(r *request) []string { return *of(r) },
	}
}

func pairs(of func(*request) *map[string]string) field {
	return field{
		set: func(r *request, key, text string) error { return AddPair(of(r), key, text) },
		get: func(r *request) []string { return FormatPairs(*of(r)) },
	}
}

var secrets = field{
	set: func(r *request, purpose, ref string) error { return secretref.Set(&r.Secrets, purpose, ref) },
	get: func(r *request) []string {
		var forAll volume.SecretRefs
		if ref := r.Secrets.Provision; secretref.Set(&forAll, "", ref) == nil && forAll == r.Secrets {
			return []string{ref}
		}
		named := map[string]string{}
		for purpose, ref := range secretref.ByPurpose(&r.Secrets) {
			if *ref != "" {
				named[purpose] = *ref
			}
		}
		return FormatPairs(named)
	},
}

// AddPair adds a key to a map, which it makes if needed. It refuses a second,
// different value for the key.
func AddPair(to *map[string]string, key, value string) error {
	if key == "" {
		return errors.New("write it as KEY=VALUE")
	}
	if old, set := (*to)[key]; set && old != value {
		return fmt.Errorf("%.40q is given twice: keep one", key)
	}
	if *to == nil {
		*to = map[string]string{}
	}
	(*to)[key] = value
	return nil
}

// FormatPairs returns each entry as KEY=VALUE, in the order of the keys.
func FormatPairs(pairs map[string]string) (texts []string) {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		texts = append(texts, key+"="+pairs[key])
	}
	return texts
}

// formatSize never rounds.
func formatSize(size int64) string {
	if again, _ := bytesize.Parse(bytesize.Format(size)); again == size {
		return bytesize.Format(size)
	}
	return fmt.Sprint(size, "B")
}

func formatAccess(mode volume.AccessMode) string { return string(mode) }

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("write true or false")
	}
	return on, nil
}

func parseReclaim(text string) (retain bool, err error) {
	if retain = strings.EqualFold(text, "retain"); !retain && !strings.EqualFold(text, "delete") {
		return false, errors.New("write retain or delete")
	}
	return retain, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("write a duration in hours, minutes or seconds, such as 72h, 15m or 60s")
	}
	return d, nil
}

// formatDuration writes 72h0m0s as 72h.
func formatDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, errors.New("write a whole number, such as 24")
	}
	return n, nil
}

func parseOwner(text string) (*volume.Owner, error) {
	uid, gid, err := fileperm.ParseOwner(text)
	return &volume.Owner{UID: uid, GID: gid}, err
}

func formatOwner(owner *volume.Owner) string { return fmt.Sprintf("%d:%d", owner.UID, owner.GID) }

func parseMode(text string) (*uint32, error) {
	mode, err := fileperm.ParseMode(text)
	return &mode, err
}

func formatMode(mode *uint32) string { return fmt.Sprintf("%04o", *mode) }

// parseEncrypt refuses an empty name, as from an unset variable, which must not give a plain volume.
func parseEncrypt(ref string) (volume.LayerSpec, error) {
	if ref == "" {
		return volume.LayerSpec{}, errors.New("name the stored secret that has the passphrase")
	}
	return volume.LayerSpec{Name: "luks", Secret: ref}, nil
}

func formatEncrypt(layer volume.LayerSpec) string { return layer.Secret }
