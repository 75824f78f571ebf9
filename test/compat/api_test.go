package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestExportedAPI(t *testing.T) {
	public := func(path string) bool { return !slices.Contains(strings.Split(path, "/"), "internal") }
	wantListing(t, "api.txt", listPackages(t, public, "./pkg/...", "./plugins/...", "./util/..."))
}

// Some fields are stored only in the middle of a call, so no fixture has them.
func TestStoredNames(t *testing.T) {
	lines := listPackages(t, func(string) bool { return true }, "./pkg/manager/internal/record", "./pkg/manager/internal/rootdir")
	wantListing(t, "stored.txt", slices.DeleteFunc(lines, func(line string) bool {
		return !strings.Contains(line, ` json:"`) && !strings.Contains(line, "/record: const ")
	}))
}

// listPackages lists what is exported by those of the packages that want accepts.
func listPackages(t *testing.T, want func(path string) bool, patterns ...string) []string {
	// With no tags, whatever this test was built with.
	list := exec.Command("go", "list", "-buildvcs=false", "-tags=", "-export", "-json=ImportPath,Export,IgnoredGoFiles")
	list.Args = append(list.Args, patterns...)
	list.Dir, list.Stderr = testenv.Checkout(t), os.Stderr
	out, err := list.Output()
	check(t, err)
	compiled := map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p struct {
			ImportPath, Export string
			IgnoredGoFiles     []string
		}
		check(t, decoder.Decode(&p))
		if !want(p.ImportPath) {
			continue
		}
		compiled[p.ImportPath] = p.Export
		for _, file := range p.IgnoredGoFiles {
			if !strings.HasSuffix(file, "_test.go") {
				t.Errorf("%s/%s could make the API depend on a build tag: move it to an internal package", p.ImportPath, file)
			}
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	l := lister{seen: map[*types.TypeName]bool{}}
	for path := range compiled {
		p, err := packages.Import(path)
		check(t, err)
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				l.object(p.Scope().Lookup(name))
			}
		}
	}
	return l.lines
}

// lister writes one line for each thing that a user's code can depend on. That
// includes the members of a hidden type that an exported name leads to.
type lister struct {
	lines []string
	seen  map[*types.TypeName]bool
}

func (l *lister) add(p *types.Package, format string, args ...any) {
	l.lines = append(l.lines, strings.TrimPrefix(p.Path(), testenv.Module+"/")+": "+fmt.Sprintf(format, args...))
}

func (l *lister) object(object types.Object) {
	p := object.Pkg()
	switch object := object.(type) {
	case *types.Const:
		l.add(p, "const %s %s = %s", object.Name(), l.text(p, object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add(p, "var %s %s", object.Name(), l.text(p, object.Type()))
	case *types.Func:
		l.add(p, "func %s%s", object.Name(), strings.TrimPrefix(l.text(p, object.Type()), "func"))
	case *types.TypeName:
		if !l.seen[object] {
			l.seen[object] = true
			l.declaration(object)
		}
	}
}

func (l *lister) declaration(object *types.TypeName) {
	p, typ := object.Pkg(), object.Type()
	if object.IsAlias() {
		l.add(p, "type %s = %s", object.Name(), l.text(p, types.Unalias(typ)))
		return
	}
	name := types.TypeString(typ, types.RelativeTo(p)) // with its type parameters
	switch shape := typ.Underlying().(type) {
	case *types.Struct:
		l.add(p, "type %s struct", name)
		for i := range shape.NumFields() {
			field := shape.Field(i)
			text := field.Name()
			if field.Embedded() {
				text = "embedded"
			}
			if field.Exported() || field.Embedded() && promotesFields(field.Type()) {
				l.add(p, "type %s struct, %s", name, strings.TrimSpace(text+" "+l.text(p, field.Type())+" "+shape.Tag(i)))
			}
		}
	case *types.Interface:
		// On one line, since a method that is added breaks every implementation.
		var methods []string
		for method := range shape.Methods() {
			methods = append(methods, method.Name())
		}
		l.add(p, "type %s interface { %s }", name, strings.Join(methods, ", "))
	default:
		l.add(p, "type %s %s", name, l.text(p, shape))
	}
	onValue := types.NewMethodSet(typ)
	for _, set := range []*types.MethodSet{onValue, types.NewMethodSet(types.NewPointer(typ))} {
		for method := range set.Methods() {
			receiver := object.Name()
			if onValue.Lookup(p, method.Obj().Name()) == nil {
				receiver = "*" + receiver
			}
			if method.Obj().Exported() {
				l.add(p, "method (%s) %s%s", receiver, method.Obj().Name(), strings.TrimPrefix(l.text(p, method.Type()), "func"))
			}
		}
	}
}

func promotesFields(typ types.Type) bool {
	if pointer, ok := typ.(*types.Pointer); ok {
		typ = pointer.Elem()
	}
	shape, ok := typ.Underlying().(*types.Struct)
	return ok && slices.ContainsFunc(slices.Collect(shape.Fields()), func(field *types.Var) bool {
		return field.Exported() || field.Embedded() && promotesFields(field.Type())
	})
}

// text spells a type without the names of parameters, which are free to change.
func (l *lister) text(p *types.Package, typ types.Type) string {
	tuple := func(vars *types.Tuple, variadic bool) string {
		var texts []string
		for v := range vars.Variables() {
			texts = append(texts, l.text(p, v.Type()))
		}
		if last := len(texts) - 1; variadic {
			texts[last] = "..." + strings.TrimPrefix(texts[last], "[]")
		}
		return strings.Join(texts, ", ")
	}
	switch typ := typ.(type) {
	case *types.Signature:
		text := "func"
		for param := range typ.TypeParams().TypeParams() {
			text += "[" + param.Obj().Name() + " " + l.text(p, param.Constraint()) + "]"
		}
		text += "(" + tuple(typ.Params(), typ.Variadic()) + ")"
		if results := tuple(typ.Results(), false); typ.Results().Len() > 1 {
			text += " (" + results + ")"
		} else if results != "" {
			text += " " + results
		}
		return text
	case *types.Pointer:
		return "*" + l.text(p, typ.Elem())
	case *types.Slice:
		return "[]" + l.text(p, typ.Elem())
	case *types.Map:
		return "map[" + l.text(p, typ.Key()) + "]" + l.text(p, typ.Elem())
	case interface{ Obj() *types.TypeName }:
		_, isParameter := typ.(*types.TypeParam)
		if owner := typ.Obj().Pkg(); !isParameter && owner != nil && strings.HasPrefix(owner.Path(), testenv.Module+"/") {
			l.object(typ.Obj())
		}
	}
	return types.TypeString(typ, func(other *types.Package) string {
		if other == p {
			return ""
		}
		return other.Name()
	})
}
