package csi

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Two volumes can be one directory, or one can lie inside the other. A mount of
// what the other shows is then no user of this one: it keeps its data in view
// whatever becomes of this volume.

// withoutNeighbours drops the mounts that show another published volume, and
// the files that are open through them.
func (s *site) withoutNeighbours(users []volume.Holder) []volume.Holder {
	if len(users) == 0 {
		return users
	}
	shown := s.neighbours()
	if len(shown) == 0 {
		return users
	}
	theirs := map[volume.Holder]bool{}
	var points []string
	for _, user := range users {
		if !user.Mount {
			continue
		}
		table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", user.PID)) // a process that has gone is looked for again
		mounts, _ := mountinfo.GetMountsFromReader(bytes.NewReader(table), nil)
		if slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == user.Path && showsPartOf(m, shown) }) {
			theirs[user], points = true, append(points, user.Path)
		}
	}
	return slices.DeleteFunc(users, func(user volume.Holder) bool {
		return theirs[user] || !user.Mount && slices.ContainsFunc(points, func(point string) bool { return isUnder(user.Path, point) })
	})
}

// neighbours returns the driver's mounts for the plugin's other volumes.
func (s *site) neighbours() []*mountinfo.Info {
	var paths []string
	entries, _ := os.ReadDir(filepath.Dir(s.file))
	for _, entry := range entries {
		other := site{file: filepath.Join(filepath.Dir(s.file), entry.Name())}
		if other.load() == nil && other.noted && other.Staging != s.Staging {
			paths = append(paths, other.Staging, other.Target)
		}
	}
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !slices.Contains(paths, m.Mountpoint), false })
	return mounts
}

func showsPartOf(m *mountinfo.Info, wholes []*mountinfo.Info) bool {
	return slices.ContainsFunc(wholes, func(whole *mountinfo.Info) bool {
		return m.Major == whole.Major && m.Minor == whole.Minor && isUnder(m.Root, whole.Root)
	})
}
