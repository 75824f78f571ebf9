package loop

import (
	"context"
	"os"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/sparse"
)

// Extents implements [volume.ExtentLister].
func (p *Plugin) Extents(_ context.Context, req volume.ExtentsRequest) ([]volume.Extent, error) {
	image, err := openVolume(req.Volume, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	found, err := sparse.Extents(image)
	extents := make([]volume.Extent, len(found))
	for i, extent := range found {
		extents[i] = volume.Extent(extent)
	}
	return extents, hostfs.Classify(err)
}
