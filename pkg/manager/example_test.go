package manager_test

import (
	"context"
	"fmt"
	"log"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
)

// The whole life of a volume. It needs root.
func Example() {
	ctx := context.Background()
	m, err := manager.Open(ctx, manager.Config{ // restores nothing until Recover or Run
		Root:    "/var/lib/berth",
		Plugins: []volume.Plugin{loop.New(loop.Config{})},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close() // leaves every mount in place

	if _, err := m.Provision(ctx, manager.ProvisionRequest{Name: "db", Plugin: "loop", Size: 1 << 30}); err != nil {
		log.Fatal(err)
	}
	mount, err := m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("mounted at", mount.Path)

	if _, err := m.TearDown(ctx, manager.TearDownRequest{Volume: "db", Workload: "web-1"}); err != nil {
		log.Fatal(err)
	}
	if _, err := m.Delete(ctx, manager.DeleteRequest{Volume: "db"}); err != nil {
		log.Fatal(err)
	}
}
