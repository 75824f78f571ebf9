//go:build backends && ceph

package rbd_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
)

// BenchmarkThroughput writes and reads a raw device in order, 4 MiB at a time
// and past the page cache, through each mapper that the machine has.
func BenchmarkThroughput(b *testing.B) {
	const size, chunk = 128 * mib, 4 * mib
	c := sharedCluster(b)
	buffer := aligned(b, chunk)
	_, _ = rand.Read(buffer)

	mappers := []rbd.Mapper{rbd.MapperFUSE}
	if _, err := os.Stat("/sys/bus/rbd"); err == nil || rig.InGuest() {
		mappers = append(mappers, rbd.MapperKernel)
	}
	for _, mapper := range mappers {
		chosen := config(c.Ceph)
		chosen.Mapper = mapper
		n := c.node("bench").with(chosen)
		v := n.provision(volume.ProvisionRequest{Size: size})
		device, err := os.OpenFile(n.connect(volume.ConnectRequest{Volume: v}).Path, os.O_RDWR|unix.O_DIRECT, 0)
		must(b, err)
		measure := func(name string, transfer func([]byte, int64) (int, error)) {
			b.Run(string(mapper)+"/"+name, func(b *testing.B) {
				b.SetBytes(size)
				for b.Loop() {
					for offset := int64(0); offset < size; offset += chunk {
						_, err := transfer(buffer, offset)
						must(b, err)
					}
					must(b, device.Sync())
				}
			})
		}
		measure("write", device.WriteAt)
		measure("read", device.ReadAt)
		must(b, device.Close())
		n.disconnect(v)
		must(b, n.delete(v))
	}
}

// BenchmarkThroughputInGuest runs BenchmarkThroughput where there is an rbd
// module. Emulation is slow, so its figures compare only with each other.
func BenchmarkThroughputInGuest(b *testing.B) {
	c := sharedCluster(b)
	self, err := os.Executable()
	must(b, err)
	var printed string
	err = inGuest(b.Context(), func(ctx context.Context, vm *rig.VM) (err error) {
		printed, err = vm.Run(ctx, "env", setting(clusterVar, c.Ceph), self, "-test.run=^$", "-test.bench=^BenchmarkThroughput$", "-test.benchtime=2x")
		return err
	})
	if err != nil {
		b.Fatal(err, printed)
	}
	b.ReportMetric(0, "ns/op")
	figures := 0
	for line := range strings.Lines(printed) {
		var name string
		var runs, nanoseconds, speed float64
		if _, err := fmt.Sscanf(line, "BenchmarkThroughput/%s %f %f ns/op %f MB/s", &name, &runs, &nanoseconds, &speed); err == nil {
			b.ReportMetric(speed, strings.ReplaceAll(name, "/", "-")+"-MB/s")
			figures++
		}
	}
	if figures != 4 {
		b.Fatal("want a write and a read for each mapper:\n", printed)
	}
}
