package agent

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
)

const noGroup = -1

func lookUpGroup(name string) (int, error) {
	if name == "" {
		return noGroup, nil
	}
	if gid, err := strconv.ParseUint(name, 10, 31); err == nil {
		return int(gid), nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, fmt.Errorf("serve.group: %w: make it with groupadd", err)
	}
	return strconv.Atoi(group.Gid)
}

// share opens a socket to a group, or closes it to all but its owner.
func share(path string, gid int) error {
	if err := os.Chmod(path, 0o600); err != nil || gid == noGroup {
		return err
	}
	if err := os.Chown(path, -1, gid); err != nil {
		return err
	}
	return os.Chmod(path, 0o660)
}
