package dir

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// A volume's project has an id from this range, far above those that people assign.
const firstProject, projects = 1 << 30, 1 << 30

// These are from linux/quota.h, linux/dqblk_xfs.h and linux/fs.h.
const (
	getQuota, setQuota, getQuotaState = 0x800007, 0x800008, 'X'<<8 | 5
	projectQuota                      = 2
	blockLimits                       = 1      // QIF_BLIMITS
	quotaUnit                         = 1024   // QIF_DQBLKSIZE
	projectsEnforced                  = 1 << 5 // FS_QUOTA_PDQ_ENFD
	inheritProject                    = 0x200  // FS_XFLAG_PROJINHERIT

	// The direction bits vary by architecture, so they come from two like calls.
	directionMask = 7 << 29
	xattrCall     = unsafe.Sizeof(fsxattr{})<<16 | 'X'<<8
	getXattr      = unix.FS_IOC_GETFLAGS&directionMask | xattrCall | 31
	setXattr      = unix.FS_IOC_SETFLAGS&directionMask | xattrCall | 32
)

type fsxattr struct {
	flags, _, _, project, _ uint32
	_                       [8]byte
}

// dqblk is struct if_dqblk.
type dqblk struct {
	hardLimit, softLimit, bytes, _, _, inodes, _, _ uint64
	valid, _                                        uint32
}

func quotactl(dir *os.File, command, project uint32, arg unsafe.Pointer) error {
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, dir.Fd(), uintptr(command<<8|projectQuota), uintptr(project), uintptr(arg), 0, 0)
	return quotaError(dir, errno)
}

func xattrIoctl(dir *os.File, request uintptr, attr *fsxattr) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), request, uintptr(unsafe.Pointer(attr)))
	return quotaError(dir, errno)
}

func quotaError(dir *os.File, errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return hostfs.Classify(&fs.PathError{Op: "set the quota of", Path: dir.Name(), Err: errno})
}

func enforcesQuotas(dir *os.File) bool {
	var state struct { // struct fs_quota_stat
		_     int8
		flags uint16
		_     [32]uint32
	}
	return quotactl(dir, getQuotaState, 0, unsafe.Pointer(&state)) == nil && state.flags&projectsEnforced != 0
}

// hasQuotas reports whether new volumes get a quota. They do not if the directory
// of volumes is in a project, since they would escape that one's limit.
func (p *Plugin) hasQuotas() bool {
	dir, err := os.OpenFile(hostfs.NearestDir(p.config.Dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer dir.Close()
	var attr fsxattr
	return enforcesQuotas(dir) && xattrIoctl(dir, getXattr, &attr) == nil && attr.flags&inheritProject == 0
}

// ownProject returns the project that Berth gave the directory, or 0.
func ownProject(dir *os.File) uint32 {
	var attr fsxattr
	if xattrIoctl(dir, getXattr, &attr) != nil || attr.project < firstProject || attr.project >= firstProject+projects {
		return 0
	}
	parent, err := os.Open(filepath.Dir(dir.Name()))
	if err != nil {
		return 0
	}
	defer parent.Close()
	var inherited fsxattr
	if xattrIoctl(parent, getXattr, &inherited) != nil || inherited.project == attr.project {
		return 0
	}
	return attr.project
}

// assignProject puts an empty directory, and all that it will hold, in a project
// that has no files and no limit.
func assignProject(dir *os.File) error {
	var attr fsxattr
	if err := xattrIoctl(dir, getXattr, &attr); err != nil {
		return err
	}
	for range 100 {
		var quota dqblk
		attr.project = firstProject + rand.Uint32N(projects)
		// xfs has no entry for a project that is not in use.
		if err := quotactl(dir, getQuota, attr.project, unsafe.Pointer(&quota)); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
		if quota.inodes+quota.bytes+quota.hardLimit+quota.softLimit == 0 {
			attr.flags |= inheritProject
			return xattrIoctl(dir, setXattr, &attr)
		}
	}
	return volume.Errorf(volume.ErrUnsupported, "the filesystem of %s has no free project id: keep volumes on another", dir.Name())
}

// setLimit durably limits a directory that has a project. Size 0 lifts the limit.
func setLimit(dir *os.File, size int64) error {
	project := ownProject(dir)
	switch {
	case project == 0:
		return nil
	case enforcesQuotas(dir):
	case size == 0:
		return nil
	default:
		return volume.Errorf(volume.ErrUnsupported, "the quota of %s cannot change while it is not enforced: mount its filesystem with prjquota", dir.Name())
	}
	quota := dqblk{hardLimit: uint64(size) / quotaUnit, valid: blockLimits}
	if err := quotactl(dir, setQuota, project, unsafe.Pointer(&quota)); err != nil || size == 0 {
		return err
	}
	return hostfs.Classify(os.NewSyscallError("syncfs", unix.Syncfs(int(dir.Fd()))))
}
