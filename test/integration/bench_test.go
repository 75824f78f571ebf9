package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// BenchmarkFSGroup mounts and releases a volume that has its group already.
func BenchmarkFSGroup(b *testing.B) {
	for _, files := range []int{0, 100_000} {
		b.Run(fmt.Sprint("files=", files), func(b *testing.B) {
			n := loopnode.New(b)
			check(b, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: 2 << 30})))
			path := n.Mount("db", "w")
			for i := range files {
				dir := filepath.Join(path, fmt.Sprint(i/1000))
				check(b, os.MkdirAll(dir, 0o755))
				check(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o644))
			}
			n.Unmount("db", "w")
			cycle := func() {
				n.Claim(claimAs("db", "w", volume.MountSpec{FSGroup: new(uint32(2000))}))
				n.Unmount("db", "w")
			}
			cycle()
			for b.Loop() {
				cycle()
			}
		})
	}
}
