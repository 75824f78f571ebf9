package volume

import "regexp"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

const maxNameLength = 253

// CheckName returns [ErrInvalid] unless name may name a volume, workload,
// claim, snapshot, class or plugin. Kind says which, for the message.
func CheckName(kind, name string) error {
	switch {
	case name == "":
		return Errorf(ErrInvalid, "a %s name is required", kind)
	case len(name) > maxNameLength:
		return Errorf(ErrInvalid, "%s name %.40q... is too long: use at most %d characters", kind, name, maxNameLength)
	case !namePattern.MatchString(name):
		return Errorf(ErrInvalid, "%s name %q is not allowed: start with a letter or digit, and use only letters, digits, '.', '_' and '-'", kind, name)
	}
	return nil
}
