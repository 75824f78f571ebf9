package sparse_test

import (
	"testing"

	"github.com/berth-volumes/berth/docs/example/sparse"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
)

func TestMain(m *testing.M) { volumetest.Main(m) }

func TestConformance(t *testing.T) {
	volumetest.Run(t, volumetest.Config{
		New: func() volume.Plugin { return sparse.New(sparse.Config{}) },
	})
}

func TestConformanceInADirectoryThatTwoNodesReach(t *testing.T) {
	dir := t.TempDir()
	volumetest.Run(t, volumetest.Config{Size: 16 << 20, New: func() volume.Plugin { return sparse.New(sparse.Config{Dir: dir}) }})
}
