// Berth provisions, attaches and mounts volumes for the workloads of a Linux node.
package main

import (
	"log/slog"

	"k8s.io/klog/v2"

	"github.com/berth-volumes/berth/pkg/cli"
	"github.com/berth-volumes/berth/plugins/cinder"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/plugins/dir"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/plugins/luks"
	"github.com/berth-volumes/berth/plugins/nfs"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/plugins/tmpfs"
)

func main() {
	// mount-utils would print each failure that it also returns.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	helper := rbd.RunHelper()
	cli.Main(
		cli.Type("loop", loop.New),
		cli.Type("dir", dir.New),
		cli.Type("tmpfs", tmpfs.New),
		cli.Type("nfs", nfs.New),
		cli.Type("rbd", func(config rbd.Config) *rbd.Plugin {
			config.Helper = helper
			return rbd.New(config)
		}),
		cli.Type("cinder", func(config cinder.Config) *cinder.Plugin {
			config.Helper = helper
			return cinder.New(config)
		}),
		cli.Type("csi", csi.New),
		cli.Layer(luks.Name, luks.New),
	)
}
