// Package fileperm reads file owners and modes as people type them.
package fileperm

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// ParseID reads a numeric user or group id. Names are refused, for a workload
// need not share this node's accounts.
func ParseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || id == math.MaxUint32 { // which chown takes for "unchanged"
		return 0, fmt.Errorf("%.40q is not a numeric id, such as 1000", text)
	}
	return uint32(id), nil
}

// ParseOwner reads UID:GID.
func ParseOwner(text string) (uid, gid uint32, err error) {
	user, group, _ := strings.Cut(text, ":")
	uid, userErr := ParseID(user)
	gid, groupErr := ParseID(group)
	if userErr != nil || groupErr != nil {
		return 0, 0, fmt.Errorf("%.40q is not an owner: write UID:GID in numbers, as in 1000:1000", text)
	}
	return uid, gid, nil
}

// ParseMode reads permission bits in octal, as chmod does: 750, 0750 or 0o750.
func ParseMode(text string) (uint32, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "0o"), 8, 12)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a mode: write it in octal, as in 0750", text)
	}
	return uint32(mode), nil
}
