package csi

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestServesAs(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"ext4", "ext3"}: true, {"nfs4", "nfs"}: true, {"cifs", "smb"}: true, {"fuse.rclone", "s3"}: true,
		{"xfs", "ext4"}: false, {"nfs4", "ext4"}: false, {"fuse.rclone", "ext4"}: false,
	} {
		if servesAs(pair[0], pair[1]) != want {
			t.Errorf("%s for %s: want %v", pair[0], pair[1], want)
		}
	}
}

func TestHasOwnership(t *testing.T) {
	stat := unix.Stat_t{Uid: 70, Gid: 71, Mode: unix.S_IFDIR | 0o2750}
	for want, specs := range map[bool][]volume.MountSpec{
		true: {
			{Owner: &volume.Owner{UID: 70, GID: 71}, Mode: new(uint32(0o750))},
			{Owner: &volume.Owner{UID: 70, GID: 1}, FSGroup: new(uint32(71))},
		},
		false: {{Owner: &volume.Owner{UID: 70, GID: 1}}, {Mode: new(uint32(0o700))}, {FSGroup: new(uint32(2000))}},
	} {
		for i, spec := range specs {
			if hasOwnership(stat, spec) != want {
				t.Errorf("case %d of those that want %v", i, want)
			}
		}
	}
}
