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

// build compiles a template in testdata, which puts the manual's Go fragments into one
// file, and returns the path of the result.
func build(t *testing.T, name string) string {
	t.Helper()
	program, err := template.New(name).Funcs(template.FuncMap{
		"example": func(page, has string) string { return manual.Find(t, page, "go", has).Text },
		"replace": func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
	}).ParseFiles(filepath.Join("testdata", name))
	berthcmd.Check(t, err)
	var source strings.Builder
	berthcmd.Check(t, program.Execute(&source, nil))
	result := filepath.Join(t.TempDir(), "examples")
	berthcmd.Check(t, os.WriteFile(result+".go", []byte(source.String()), 0o644))

	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", result, result+".go")
	command.Dir = testenv.Checkout(t)
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s\n%s", err, out, &source)
	}
	return result
}

// These fragments need a backend or a program of their own to run.
func TestGoOutlinesCompile(t *testing.T) {
	t.Parallel()
	build(t, "outlines.go.tmpl")
}

func TestGoExamples(t *testing.T) {
	t.Parallel()
	m := manual.NewMachine(t)
	binary, err := os.ReadFile(build(t, "examples.go.tmpl"))
	berthcmd.Check(t, err)
	m.Write("/usr/local/bin/examples", string(binary))

	m.StartAgent()
	berthcmd.WantText(t, m.Run("berth create db --size 16Mi; examples"), "/var/lib/readme/workloads/web-1/volumes/loop/db\n")
	m.Run(`mountpoint /var/lib/berth/workloads/web-1/volumes/loop/db; [ "$(stat -c '%u:%g %a' /srv/pg/data)" = '70:70 700' ]`)
}
