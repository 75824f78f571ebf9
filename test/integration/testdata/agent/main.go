// Command agent is a user's program. The test builds it in a module of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
)

func main() {
	ctx := context.Background()
	m, err := manager.Open(ctx, manager.Config{
		Root:    os.Args[1],
		Plugins: []volume.Plugin{loop.New(loop.Config{})},
	})
	check(err)
	defer m.Close()

	_, err = m.Provision(ctx, manager.ProvisionRequest{Name: "db", Plugin: "loop", Size: 1 << 30})
	check(err)
	mnt, err := m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"})
	check(err)
	_, err = os.Stat(filepath.Join(mnt.Path, "lost+found"))
	check(err)
	fmt.Println(mnt.Path)
	_, err = m.TearDown(ctx, manager.TearDownRequest{Volume: "db", Workload: "web-1"})
	check(err)
	_, err = m.Delete(ctx, manager.DeleteRequest{Volume: "db"})
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
