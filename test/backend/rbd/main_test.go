//go:build backends && ceph

package rbd_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// clusterVar passes the shared cluster to a guest or a child process.
const clusterVar = "BERTH_TEST_CEPH"

var (
	helper rbd.Helper
	shared *rig.Ceph
)

func TestMain(m *testing.M) {
	helper = rbd.RunHelper()
	os.Exit(rig.Run(func() int { return suite(m) }, rig.FetchVM))
}

func suite(m *testing.M) int {
	var err error
	if given := os.Getenv(clusterVar); given != "" {
		err = json.Unmarshal([]byte(given), &shared)
	} else if testenv.Isolated() {
		if shared, err = rig.StartCeph(rig.CephConfig{Manager: true}); err == nil {
			defer shared.Stop()
		}
	}
	if job := os.Getenv(jobVar); job != "" && err == nil {
		if err = runJob(job); err == nil {
			return 0
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() {
		if spare.ceph != nil {
			spare.ceph.Stop()
		}
	}()
	_ = flag.Set("test.parallel", "4") // the parallel tests mostly wait
	return m.Run()
}

// mapper is what the tests named TestDevice* expect: they run on both sides.
func mapper() rbd.Mapper {
	if rig.InGuest() {
		return rbd.MapperKernel
	}
	return rbd.MapperFUSE
}

func setting(name string, value any) string {
	text, _ := json.Marshal(value)
	return name + "=" + string(text)
}
