// Berth-sparse is the berth command with the example plugin added.
package main

import (
	"github.com/berth-volumes/berth/docs/example/sparse"
	"github.com/berth-volumes/berth/pkg/cli"
	"github.com/berth-volumes/berth/plugins/loop"
)

func main() {
	cli.Main(
		cli.Type("loop", loop.New),
		cli.Type("sparse", sparse.New),
	)
}
