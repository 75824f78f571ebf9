// Package mountopt sorts mount(8) options into what the kernel's mount API
// takes. Options can carry secrets, so no error shows an option's value.
package mountopt

import (
	"fmt"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Set is a list of options, sorted by who applies them.
type Set struct {
	// Attributes are MOUNT_ATTR_* flags, for fsmount.
	Attributes int
	// Params are the filesystem's own, for fsconfig.
	Params []Param
}

// ReadOnly reports whether the options ask for a read-only mount.
func (s Set) ReadOnly() bool { return s.Attributes&unix.MOUNT_ATTR_RDONLY != 0 }

// Param is one option for the filesystem.
type Param struct {
	Key, Value string
	HasValue   bool
	// Position counts from 1 in the user's list. It is 0 for Berth's own.
	Position int
}

var plainKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(X-mount\.)?[a-z][a-z0-9_.-]{0,31}$`) })

// String names the option without giving away what might be a secret.
func (p Param) String() string {
	switch {
	case p.Position == 0:
		return "the mount option " + p.Key
	case p.HasValue && plainKey().MatchString(p.Key):
		return fmt.Sprintf("mount option %d (%s=...)", p.Position, p.Key)
	}
	return fmt.Sprintf("mount option %d", p.Position)
}

// maxLength is fsconfig's limit on a key or a value.
const maxLength = 255

// Parse sorts options, of which the later one wins. An entry may hold several,
// with commas between; a comma within double quotes belongs to the value.
func Parse(options []string) (Set, error) {
	var set Set
	position := 0
	for _, entry := range options {
		for _, option := range split(entry) {
			position++
			param := Param{Position: position}
			param.Key, param.Value, param.HasValue = strings.Cut(option, "=")
			if value := param.Value; len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
				param.Value = value[1 : len(value)-1]
			}
			if err := set.add(param); err != nil {
				return Set{}, err
			}
		}
	}
	return set, nil
}

func (s *Set) add(param Param) error {
	if why := refusal(param); why != "" {
		return volume.Errorf(volume.ErrInvalid, "%v %s", param, why)
	}
	switch effect, isFlag := flags[param.Key]; {
	case strings.Count(param.Value, `"`)%2 == 1 && strings.Contains(param.Value, ","):
		return volume.Errorf(volume.ErrInvalid, "%v is malformed: close its quote", param)
	case isIgnored(param):
	// A new mount has none under it, so "recursive" adds nothing.
	case isFlag && param.HasValue && param.Value != "recursive":
		return volume.Errorf(volume.ErrInvalid, "%v takes no value: give its name alone", param)
	case isFlag:
		s.Attributes = s.Attributes&^effect.clear | effect.set
	case param.Key == "" || len(param.Key) > maxLength || len(param.Value) > maxLength || strings.ContainsAny(param.Key+param.Value, "\x00\n\""):
		return volume.Errorf(volume.ErrInvalid, "%v is malformed: write NAME or NAME=VALUE, each part at most %d bytes", param, maxLength)
	case !lacksSecurityModule(param.Key):
		s.Params = append(s.Params, param)
	}
	return nil
}

func split(entry string) []string {
	var options []string
	start, quoted := 0, false
	for i := 0; i <= len(entry); i++ {
		switch {
		case i == len(entry), entry[i] == ',' && !quoted:
			if option := strings.TrimSpace(entry[start:i]); option != "" {
				options = append(options, option)
			}
			start = i + 1
		case entry[i] == '"':
			quoted = !quoted
		}
	}
	return options
}
