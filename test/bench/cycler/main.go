// Cycler sets up and tears down a claim as many times as each line of its input says,
// and answers with the count so far. It builds with the library of any release.
//
//	cycler ROOT warm|cold
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
)

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}

func main() {
	ctx := context.Background()
	m := must(manager.Open(ctx, manager.Config{Root: os.Args[1], Plugins: []volume.Plugin{loop.New(loop.Config{})}}))
	must(m.Provision(ctx, manager.ProvisionRequest{Name: "db", Size: 256 << 20}))
	must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "resident"}))
	if os.Args[2] == "cold" {
		must(m.Drain(ctx, manager.DrainRequest{}))
	}
	for input, done := bufio.NewScanner(os.Stdin), 0; input.Scan(); fmt.Println(done) {
		for range must(strconv.Atoi(input.Text())) {
			done++
			workload := fmt.Sprint("w", done)
			must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: workload}))
			must(m.TearDown(ctx, manager.TearDownRequest{Volume: "db", Workload: workload}))
		}
	}
	must(m.Drain(ctx, manager.DrainRequest{}))
	must(m, m.Close())
}
