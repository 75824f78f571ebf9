// Berth provisions, attaches and mounts volumes for the workloads of a Linux node.
package main

import (
	"github.com/berth-volumes/berth/pkg/cli"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/plugins/loop"
)

func main() {
	cli.Main(
		cli.Type("loop", loop.New),
		cli.Type("csi", csi.New),
	)
}
