// Package imports checks which way the project's packages import each other.
package imports

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// mayImport lists what each tree may import of the project, besides itself
// and util. The longest match counts.
var mayImport = map[string][]string{
	"util":                    {},
	"pkg/volume":              {},
	"pkg/volume/volumetest":   {"pkg/volume", "pkg/manager", "pkg/internal/conformance"},
	"pkg/internal":            {"pkg/volume"},
	"pkg/internal/memplugin":  {"pkg/volume", "pkg/internal", "pkg/manager"}, // for tests only
	"pkg/internal/options":    {"pkg/volume", "pkg/internal", "pkg/manager"},
	"pkg/manager":             {"pkg/volume", "pkg/internal"},
	"pkg/manager/managertest": {"pkg/volume", "pkg/manager", "plugins/loop"},
	"pkg/cluster":             {"pkg/volume", "pkg/internal"},
	"pkg/disk":                {"pkg/volume"},
	"pkg/server":              {"pkg/volume", "pkg/internal", "pkg/internal/options", "pkg/manager"},
	"pkg/client":              {"pkg/volume", "pkg/internal", "pkg/manager"},
	"pkg/cli":                 {"pkg/volume", "pkg/internal", "pkg/internal/options", "pkg/manager", "pkg/cluster", "pkg/server", "pkg/client", "pkg/internal/conformance"},
	"plugins/internal":        {"pkg/volume", "pkg/disk"},
	"plugins/loop":            {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/dir":             {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/tmpfs":           {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/nfs":             {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/rbd":             {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/cinder":          {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/csi":             {"pkg/volume", "pkg/disk", "plugins/internal"},
	"plugins/luks":            {"pkg/volume", "pkg/disk"},
	"cmd":                     {"pkg/volume", "pkg/cli", "plugins/loop", "plugins/dir", "plugins/tmpfs", "plugins/nfs", "plugins/rbd", "plugins/cinder", "plugins/csi", "plugins/luks"},
	"docs/example":            {"pkg/manager", "pkg/volume", "pkg/disk", "pkg/cli", "plugins/loop"},

	"pkg/internal/conformance": {"pkg/volume", "pkg/internal", "pkg/manager"},
}

func within(path, tree string) bool { return path == tree || strings.HasPrefix(path, tree+"/") }

func treeOf(path string) (longest string) {
	for tree := range mayImport {
		if within(path, tree) && len(tree) > len(longest) {
			longest = tree
		}
	}
	return longest
}

// eachFile visits the product's source files, whatever their build tags.
func eachFile(t *testing.T, visit func(name string, file *ast.File, imports []string)) {
	t.Helper()
	root, files := testenv.Checkout(t), 0
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (name == "test" || name == "hack" || entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		var imports []string
		for _, spec := range file.Imports {
			path, _ := strconv.Unquote(spec.Path.Value)
			imports = append(imports, path)
		}
		files++
		visit(name, file, imports)
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}

func TestImportsPointOneWay(t *testing.T) {
	eachFile(t, func(name string, _ *ast.File, imports []string) {
		from := treeOf(name)
		if from == "" {
			t.Errorf("%s has no place in the layout", name)
		}
		for _, path := range imports {
			rel, own := strings.CutPrefix(path, testenv.Module+"/")
			if to := treeOf(rel); own && to != from && to != "util" && !slices.Contains(mayImport[from], to) {
				t.Errorf("%s imports %s", name, rel)
			}
			if from == "pkg/volume" && strings.Contains(strings.Split(path, "/")[0], ".") {
				t.Errorf("%s imports %s, which is not in the standard library", name, path)
			}
			// glog registers global flags, so only the binary may reach it.
			if (path == "github.com/golang/glog" || rel == "util/gloghandler") && from != "cmd" && from != "pkg/cli" && !within(name, "util/gloghandler") {
				t.Errorf("%s imports %s", name, rel)
			}
		}
	})
}

// managerLayers has the manager's packages. Each imports only those after it.
var managerLayers = []string{"ops", "rebuild", "ladder", "ownership", "backend", "store", "sched", "mountpoint", "statefile", "rootdir", "record", "errs"}

func TestTheManagersImportsPointDown(t *testing.T) {
	const internal = "pkg/manager/internal/"
	eachFile(t, func(name string, _ *ast.File, imports []string) {
		dir, inside := strings.CutPrefix(filepath.Dir(name), internal)
		from := slices.Index(managerLayers, dir)
		if inside && from < 0 {
			t.Errorf("%s has no place among the manager's layers", name)
		}
		for _, path := range imports {
			rel, own := strings.CutPrefix(path, testenv.Module+"/")
			to, below := strings.CutPrefix(rel, internal)
			if inside && (below && slices.Index(managerLayers, to) <= from || rel == "pkg/manager" || own && dir == "sched") {
				t.Errorf("%s imports %s", name, rel)
			}
		}
	})
}

// A program that links the library has no berth command to offer its users.
func TestTheLibraryNamesNoCommand(t *testing.T) {
	command := regexp.MustCompile("[`']berth [a-z]|(use|with|without|give) --[a-z]")
	eachFile(t, func(name string, file *ast.File, _ []string) {
		if !slices.ContainsFunc([]string{"pkg/manager", "pkg/disk", "pkg/cluster", "pkg/volume", "plugins"}, func(tree string) bool { return within(name, tree) }) {
			return
		}
		for node := range ast.Preorder(file) {
			if text, ok := node.(*ast.BasicLit); ok && command.MatchString(text.Value) {
				t.Errorf("%s names a command in %s: pass a volume.Remedy", name, text.Value)
			}
		}
	})
}

func TestNoInitFunctions(t *testing.T) {
	eachFile(t, func(name string, file *ast.File, _ []string) {
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.Name == "init" {
				t.Errorf("%s has an init function", name)
			}
		}
	})
}

func TestManagerAndLoopAreLight(t *testing.T) {
	cmd := exec.Command("go", "list", "-deps", "-tags=ceph,pacific",
		"-f", "{{if not .Standard}}{{.ImportPath}}{{if .CgoFiles}} uses cgo{{end}}{{end}}",
		testenv.Module+"/pkg/manager", testenv.Module+"/plugins/loop")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=1") // or cgo files are not listed
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil || !strings.Contains(string(out), "go.etcd.io/bbolt\n") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		for _, heavy := range []string{" uses cgo", "google.golang.org/grpc", "go.etcd.io/etcd", "github.com/golang/glog", "gophercloud", "github.com/ceph"} {
			if strings.Contains(line, heavy) {
				t.Errorf("the manager or the loop plugin pulls in %s", strings.TrimSpace(line))
			}
		}
	}
}
