package disk

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// checkKernelFeatures explains a mount that the kernel has refused, if the cause
// is not damage. It must not come first: vendors add features to old kernels.
func (c contents) checkKernelFeatures() error {
	release := kernelRelease()
	var version [2]int
	_, _ = fmt.Sscanf(release, "%d.%d", &version[0], &version[1])
	var lacking []string
	for _, feature := range superblock.Features(c.head) {
		dated := feature.Linux != [2]int{}
		has := dated && slices.Compare(version[:], feature.Linux[:]) >= 0
		if feature.Sign != "" {
			_, err := os.Stat(feature.Sign)
			has = err == nil
		}
		switch {
		case has, feature.Optional:
		case dated:
			lacking = append(lacking, fmt.Sprintf("%s (Linux %d.%d)", feature.Name, feature.Linux[0], feature.Linux[1]))
		default:
			lacking = append(lacking, feature.Name)
		}
	}
	if len(lacking) == 0 {
		return c.checkWhole()
	}
	return volume.Errorf(volume.ErrUnsupported,
		"its %s filesystem uses %s, which this kernel (%s) does not support, being too old or built without it: use a node whose kernel does; the disk is untouched",
		c.Type, strings.Join(lacking, " and "), release)
}

// checkWhole refuses a filesystem of which the device holds only a part. A
// checker would cut off the rest.
func (c contents) checkWhole() error {
	if other := superblock.Companion(c.head); other != "" {
		return volume.Errorf(volume.ErrUnsupported,
			"its %s filesystem also needs %s, which Berth does not support: import each device as a raw block volume, and mount it yourself", c.Type, other)
	}
	return nil
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
}

// tooNew matches the words with which the tools of e2fsprogs, xfsprogs and
// btrfs-progs refuse a feature.
var tooNew = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)unsupported (\S+ )?feature|unknown compat/rocompat/incompat|unsupported (in)?compat`)
})

// checkToolFeatures explains a tool's failure, if that was for a feature.
func (c contents) checkToolFeatures(t tool, result outcome) error {
	if result.status == 0 || !tooNew().MatchString(result.output) {
		return nil
	}
	var all, named []string
	for _, feature := range superblock.Features(c.head) {
		all = append(all, feature.Name)
		if slices.Contains(strings.Fields(result.output), feature.Code) {
			named = append(named, feature.Name)
		}
	}
	what := "a feature (" + result.summary() + ")"
	if len(named) > 0 {
		what = strings.Join(named, " and ")
	} else if len(all) > 0 {
		what = strings.Join(all, " and ")
	}
	return volume.Errorf(volume.ErrUnsupported,
		"its %s uses %s, which this node's %s is too old to support: install a newer %s, or use a node that has one; the disk is untouched",
		strings.TrimSpace(c.Type+" filesystem"), what, t.name, t.pkg)
}
