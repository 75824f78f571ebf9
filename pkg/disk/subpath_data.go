package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// housekeeping matches the names that filesystems, file servers and desktops
// put in a volume by themselves.
var housekeeping = []string{
	"lost+found", ".journal", "aquota.user", "aquota.group", "quota.user", "quota.group",
	".snap", ".snapshot", ".snapshots", ".zfs", ".trashcan", ".Trash-*", "#recycle", "#snapshot", "@eaDir", ".DS_Store",
}

// checkHidesNoData refuses to start a workload on a new, empty sub-path while
// the volume has files elsewhere.
func checkHidesNoData(src *source, req volume.SetUpRequest) error {
	root, err := os.OpenRoot(fdPath(src.fd))
	if err != nil {
		return failed(err, "read the volume")
	}
	defer root.Close()
	names, err := dataBeside(root, ".", req.SubPath)
	if err != nil || len(names) == 0 {
		return failed(err, "read the volume")
	}
	return volume.Errorf(volume.ErrConflict,
		`sub-path %q does not exist, and the volume's data is elsewhere (%s): give the claim the sub-path that holds the data, or "." for the volume's root; to start empty, give it this one`,
		req.SubPath, listNames(names))
}

// dataBeside names the entries of dir that are files or have some under them.
// In place of a directory on the way to subPath, it names that one's entries.
func dataBeside(root *os.Root, dir, subPath string) (names []string, err error) {
	file, err := root.Open(dir)
	if err != nil {
		return nil, err
	}
	entries, err := file.ReadDir(0)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	onTheWay := func(dir string) bool { return dir == "." || strings.HasPrefix(subPath, dir+"/") }
	for _, entry := range entries {
		if isHousekeeping(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		found := []string{path}
		if entry.IsDir() {
			if found, err = dataBeside(root, path, subPath); err != nil {
				return nil, err
			}
		}
		if len(found) > 0 && !onTheWay(dir) {
			return []string{dir}, nil
		}
		names = append(names, found...)
	}
	return names, nil
}

func isHousekeeping(name string) bool {
	return slices.ContainsFunc(housekeeping, func(pattern string) bool {
		matches, _ := filepath.Match(pattern, name) // the patterns are well formed
		return matches
	})
}

// listNames quotes the first few names.
func listNames(names []string) string {
	const most = 5
	slices.Sort(names)
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, strconv.Quote(name))
	}
	if len(names) > most {
		parts = append(parts, fmt.Sprintf("%d more", len(names)-most))
	}
	return strings.Join(parts, ", ")
}
