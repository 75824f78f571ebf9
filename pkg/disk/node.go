package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// CheckNode implements [volume.NodeChecker], for what binds need: privileges,
// the kernel's mount calls, and mounts that are seen outside a container.
func (Binder) CheckNode(_ context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	checks := []volume.Check{checkPrivileges(), checkKernel()}
	if req.Dir != "" {
		checks = append(checks, checkPropagation(req.Dir))
	}
	return volume.CheckNodeResult{Checks: checks}, nil
}

// CheckNode implements [volume.NodeChecker]. To the checks of [Binder] it adds
// each filesystem's driver and tools.
func (m Mounter) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	result, err := m.Binder.CheckNode(ctx, req)
	result.Checks = append(result.Checks,
		checkFilesystem("ext4", "e2fsck", "resize2fs", "tune2fs", "debugfs"), checkFilesystem("xfs", "xfs_repair"), checkFilesystem("btrfs", "btrfs"))
	if _, missing := findTool("wipefs", "util-linux"); missing != nil {
		result.Checks = append(result.Checks, volume.Check{Name: "signatures", Status: volume.CheckWarning, Detail: missing.Error()})
	}
	return result, err
}

func checkPrivileges() volume.Check {
	if !hasCapability(unix.CAP_SYS_ADMIN) {
		return volume.Check{Name: "privileges", Status: volume.CheckFailed, Detail: "this process cannot mount: " + needRoot}
	}
	return volume.Check{Name: "privileges", Status: volume.CheckOK, Detail: "CAP_SYS_ADMIN"}
}

func checkKernel() volume.Check {
	check := volume.Check{Name: "kernel", Status: volume.CheckOK, Detail: "Linux " + kernelRelease()}
	// The newest of the calls that are needed, on no mount.
	if err := unix.MountSetattr(-1, "", unix.AT_EMPTY_PATH, &unix.MountAttr{}); errors.Is(err, unix.ENOSYS) {
		check.Status, check.Detail = volume.CheckFailed, check.Detail+": "+needKernel
	}
	return check
}

func checkPropagation(dir string) volume.Check {
	details, err := detailsAt(dir)
	for parent := dir; errors.Is(err, unix.ENOENT) && parent != filepath.Dir(parent); {
		parent = filepath.Dir(parent)
		details, err = detailsAt(parent)
	}
	check := volume.Check{Name: "mount propagation", Status: volume.CheckOK}
	switch {
	case err != nil:
		check.Status, check.Detail = volume.CheckWarning, failed(err, "inspect %s", dir).Error()
	case details.slave:
		check.Status = volume.CheckWarning
		check.Detail = "mounts under " + dir + " do not reach the host from this mount namespace, as in a service with PrivateTmp: run the agent on the host, and commands go through it"
	case details.shared:
		check.Detail = "shared"
	case isConfined():
		check.Status = volume.CheckWarning
		check.Detail = "mounts under " + dir + " stay inside this container or mount namespace: bind the root in from the host with rshared propagation"
	default:
		check.Detail = "private, in the host's mount namespace"
	}
	return check
}

// isConfined reports whether this process seems to have another mount namespace
// than the host's.
func isConfined() bool {
	for _, sign := range []string{"/.dockerenv", "/run/.containerenv", "/run/systemd/container", "/var/run/secrets/kubernetes.io"} {
		if _, err := os.Stat(sign); err == nil {
			return true
		}
	}
	own, _ := os.Readlink("/proc/self/ns/mnt")
	first, err := os.Readlink("/proc/1/ns/mnt")
	return err == nil && own != first || os.Getpid() == 1
}

func checkFilesystem(name string, tools ...string) volume.Check {
	kind, err := lookupFS(name)
	for _, program := range append([]string{"mkfs." + name}, tools...) {
		if err == nil {
			_, err = findTool(program, kind.tools)
		}
	}
	if err == nil {
		err = checkParams(kind, nil)
	}
	switch {
	case err != nil:
		return volume.Check{Name: name, Status: volume.CheckWarning, Detail: err.Error()}
	case name == "ext4" && hasCapability(unix.CAP_SYS_ADMIN) && !hasCapability(unix.CAP_SYS_RESOURCE):
		return volume.Check{Name: name, Status: volume.CheckOK, Detail: "grows only while unmounted, for lack of CAP_SYS_RESOURCE"}
	}
	return volume.Check{Name: name, Status: volume.CheckOK}
}

func hasCapability(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}
