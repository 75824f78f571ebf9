package manual_test

import (
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
)

// docs/filesystems.md has no code blocks. These tests follow what it says of sub-paths.

const imageWithAFile = "mkdir -p files/data; echo one >files/data/app.conf; mkfs.ext4 -q -d files old.img 16M\n"

func TestAFileAsASubPath(t *testing.T) {
	t.Parallel()
	manual.NewMachine(t).Run(imageWithAFile + `
berth import old --plugin loop --handle ./old.img
file=$(berth mount old --workload web --sub-path data/app.conf)
echo two >>"$file"
berth unmount old --workload web
[ ! -e "$file" ]
[ "$(berth run -v old:/mnt/old -- cat /mnt/old/data/app.conf | xargs)" = 'one two' ]`)
}

func TestTheWaysOnFromAWrongDefaultSubPath(t *testing.T) {
	t.Parallel()
	m := manual.NewMachine(t)
	m.Run(imageWithAFile + "berth import old --plugin loop --handle ./old.img --sub-path db")
	berthcmd.WantText(t, m.Run("if berth mount old --workload web 2>&1; then exit 1; fi"), `data is elsewhere ("data")`)
	m.Run(`
berth run -v old:/mnt/old --sub-path data -- test -f /mnt/old/app.conf
berth run -v old:/mnt/old --sub-path . -- test -f /mnt/old/data/app.conf
berth run -v old:/mnt/old --sub-path db -- true
berth mount old --workload web`)
}
