// Command agent is a small node agent. It keeps a process running for each NAME.yaml
// in a directory, with the volumes that the file asks for.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os/signal"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
)

func main() {
	root := flag.String("root", "/var/lib/myagent/volumes", "the directory for volumes and their state")
	dir := flag.String("workloads", "/etc/myagent", "the directory of workload files")
	check := flag.String("check", "", "print what this workload file asks for, and run nothing")
	flag.Parse()
	if *check != "" {
		w, err := readWorkload(*check)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q %+v\n", w.Command, w.Volumes)
	} else if err := serve(*root, *dir); err != nil {
		log.Fatal(err)
	}
}

func serve(root, dir string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	m, err := manager.Open(ctx, manager.Config{Root: root, Plugins: []volume.Plugin{loop.New(loop.Config{})}, Log: slog.Default(), NoWait: true})
	if err != nil {
		return err
	}
	defer m.Close() // leaves every mount in place
	return agent{volumes{m}, dir, time.Second, slog.Default()}.run(ctx)
}
