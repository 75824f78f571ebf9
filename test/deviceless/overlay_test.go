package deviceless

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/docs/example/overlay"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestAFourthPluginIsUnder80Lines(t *testing.T) {
	source := read(t, testenv.Checkout(t)+"/docs/example/overlay/overlay.go")
	equal(t, "under 80 lines", strings.Count(source, "\n") < 80, true)
	base, scratch := testenv.Dir(t), testenv.Dir(t)
	ok(t, unix.Mount("tmpfs", scratch, "tmpfs", 0, "")) // a container's own overlay cannot hold another's changes
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return overlay.New(base) }, Dir: scratch})
}
