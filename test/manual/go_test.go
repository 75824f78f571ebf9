package manual_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The Go examples are fragments, which a template makes into one program.
func TestGoExamples(t *testing.T) {
	t.Parallel()
	m, dir := manual.NewMachine(t), t.TempDir()
	program, err := template.New("examples.go.tmpl").Funcs(template.FuncMap{
		"example": func(page, has string) string { return manual.Find(t, page, "go", has).Text },
		"replace": func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
	}).ParseFiles("testdata/examples.go.tmpl")
	berthcmd.Check(t, err)
	var source strings.Builder
	berthcmd.Check(t, program.Execute(&source, nil))
	berthcmd.Check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(source.String()), 0o644))

	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(dir, "examples"), filepath.Join(dir, "main.go"))
	build.Dir = testenv.Checkout(t)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s\n%s", err, out, &source)
	}
	binary, err := os.ReadFile(filepath.Join(dir, "examples"))
	berthcmd.Check(t, err)
	m.Write("/usr/local/bin/examples", string(binary))

	m.StartAgent()
	m.Run("berth create db --size 16Mi; examples")
	m.Run(`mountpoint /var/lib/berth/workloads/web-1/volumes/loop/db; [ "$(stat -c '%u:%g %a' /srv/pg/data)" = '70:70 700' ]`)
}
