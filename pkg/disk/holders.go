package disk

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Holders implements [volume.HolderFinder]. It sees the processes that /proc
// shows, and names each mount namespace by its lowest process. Where the global
// mount shows only part of a filesystem, it reports mounts of that part alone,
// and files that were opened through them.
func (Binder) Holders(ctx context.Context, req volume.HoldersRequest) (volume.HoldersResult, error) {
	s := newSearch(req)
	s.writers = req.Writers
	mounters, err := s.mounters(ctx)
	if err != nil {
		return volume.HoldersResult{}, err
	}
	openers, err := s.openers(ctx)
	return volume.HoldersResult{Holders: append(openers, mounters...)}, err
}

// search looks through /proc for users of a device or of a filesystem.
type search struct {
	device volume.Device
	global volume.GlobalMount
	// mounts has the ids of the volume's mounts, once mounters has run.
	mounts  map[uint64]bool
	writers bool
	// layersIn, if set, also counts the overlays that have a layer in that directory.
	layersIn string
}

func newSearch(req volume.HoldersRequest) search {
	s := search{device: req.Device, global: req.Global, mounts: map[uint64]bool{}}
	if s.device.Number == 0 {
		s.device = req.Global.Device
	}
	if s.device.Number != 0 {
		if reused(s.device) {
			return search{}
		}
		s.global.Device, s.global.Number = s.device, cmp.Or(s.global.Number, s.device.Number)
		return s
	}
	if s.global = withPresentRoot(s.global); s.global.Root != "" {
		return s
	}
	// With the mount gone and no root on record, a part of a disk cannot be told from the rest of it.
	parent, err := peek(filepath.Dir(s.global.Path), 0)
	if unix.Major(s.global.Number) != 0 || err == nil && parent.number == s.global.Number {
		return search{}
	}
	return s
}

// whole reports whether all of the filesystem is the volume.
func (s search) whole() bool { return s.global.Root == "" || s.global.Root == "/" }

// process is a directory of /proc. It may vanish at any time, so errors in
// reading it mean only that there is nothing to find.
type process int

func (p process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

func (p process) holder(path string, mount bool) volume.Holder {
	command, _ := os.ReadFile(p.path("comm"))
	return volume.Holder{PID: int(p), Command: strings.TrimSpace(string(command)), Path: path, Mount: mount}
}

func eachProcess(ctx context.Context, find func(process) []volume.Holder) ([]volume.Holder, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var processes []process
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			processes = append(processes, process(pid))
		}
	}
	slices.Sort(processes)
	var holders []volume.Holder
	for _, p := range processes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		holders = append(holders, find(p)...)
	}
	return holders, nil
}

// openers names one file for each process that has any open, mapped or as its directory.
func (s search) openers(ctx context.Context) ([]volume.Holder, error) {
	return eachProcess(ctx, func(p process) []volume.Holder {
		links, dirs := []string{"cwd", "root", "exe"}, []string{"fd"}
		if s.global.Number != 0 {
			dirs = append(dirs, "map_files")
		}
		for _, dir := range dirs {
			entries, _ := os.ReadDir(p.path(dir))
			for _, entry := range entries {
				links = append(links, dir+"/"+entry.Name())
			}
		}
		for _, link := range links {
			if s.matches(p, link) && (!s.writers || writable(p.path(link))) {
				path, _ := os.Readlink(p.path(link))
				return []volume.Holder{p.holder(path, false)}
			}
		}
		return nil
	})
}

func writable(path string) bool {
	var usage unix.Statfs_t
	return unix.Statfs(path, &usage) != nil || usage.Flags&unix.ST_RDONLY == 0
}

func (s search) matches(p process, link string) bool {
	stat, err := peek(p.path(link), 0)
	if isDead(err) && s.global.FS == "xfs" && s.whole() {
		// A shut-down xfs fails stat, but statfs gives its device number. Only
		// a filesystem that has just answered at once is asked.
		var usage unix.Statfs_t
		return unix.Statfs(p.path(link), &usage) == nil && driverName(&usage) == "xfs" && uint64(uint32(usage.Fsid.Val[0])) == s.global.Number
	}
	return err == nil && (s.mounts[stat.mountID] || s.whole() && stat.number == s.global.Number ||
		stat.is(unix.S_IFBLK) && stat.rdev == s.device.Number)
}

func (s search) mounters(ctx context.Context) ([]volume.Holder, error) {
	if s.global.Number == 0 {
		return nil, nil
	}
	seen := map[string]bool{}
	return eachProcess(ctx, func(p process) []volume.Holder {
		namespace, err := os.Readlink(p.path("ns/mnt"))
		if err != nil || seen[namespace] {
			return nil
		}
		table, err := os.Open(p.path("mountinfo"))
		if err != nil {
			return nil
		}
		defer table.Close()
		seen[namespace] = true
		mounts, _ := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
			return !isMountOf(m, s.global) && !hasLayerIn(m, s.layersIn), false
		})
		var holders []volume.Holder
		for _, m := range mounts {
			s.mounts[uint64(m.ID)] = true
			if m.Mountpoint != s.global.Path && (!s.writers || strings.HasPrefix(m.Options, "rw")) {
				holders = append(holders, p.holder(m.Mountpoint, true))
			}
		}
		return holders
	})
}

// hasLayerIn goes by the paths that an overlay was mounted with, as the kernel tells no more.
func hasLayerIn(m *mountinfo.Info, dir string) bool {
	if m.FSType != "overlay" || dir == "" {
		return false
	}
	return slices.ContainsFunc(strings.FieldsFunc(m.VFSOptions, func(c rune) bool { return c == ',' || c == ':' }), func(layer string) bool {
		if _, path, named := strings.Cut(layer, "="); named && !filepath.IsAbs(layer) {
			layer = path
		}
		layer, err := strconv.Unquote(`"` + layer + `"`) // the table has octal escapes
		return err == nil && isWithin(layer, dir)
	})
}
