package conformance

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// unchecked has the start of each sentence of a contract that no plugin can be seen to break.
var unchecked = []string{
	// What the manager does, or allows.
	"volume: Calls that change one volume never overlap",
	"Plugin.Init: Init is called once",
	"Provisioner.Provision: That one is unfit",
	"Deleter.Delete: Volume.Handle is empty after",
	"Lister.List: Pages may repeat entries",
	"NodeExpander.ExpandNode: It is called with the volume mounted",
	"NodeExpander.ExpandNode: A volume with a Layer gets",
	"Freezer.Thaw: If the caller gives up",
	"HolderFinder.Holders: Holders may search the whole node",
	// What a word means.
	"Plugin.Name: Name is the configured instance",
	"Plugin.Info: Info describes the plugin",
	"Plugin.Info: HealthChecker asks the backend",
	// It would take a server that hangs.
	"HolderFinder.Holders: It does not hang",
}

// contracts returns the sentences of pkg/volume in the form of rules: those that
// bind a plugin's methods, and all.
func contracts(t *testing.T) (binding, all []string) {
	add := func(where, text string, binds bool) {
		text = strings.NewReplacer("[", "", "]", "").Replace(strings.Join(strings.Fields(text), " "))
		for _, sentence := range regexp.MustCompile(`.*?\.( |$)`).FindAllString(text, -1) {
			if all = append(all, where+": "+strings.Trim(sentence, " -")); binds {
				binding = append(binding, all[len(all)-1])
			}
		}
	}
	names, err := filepath.Glob("../../volume/*.go")
	check(t, err)
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		check(t, err)
		if intro, rules, ok := strings.Cut(file.Doc.Text(), "These rules hold for every plugin method:"); ok {
			add("volume", strings.Replace(intro, "lacks:", "lacks.", 1), false)
			add("volume", rules, true)
		}
		for _, decl := range file.Decls {
			types, ok := decl.(*ast.GenDecl)
			if !ok || types.Tok != token.TYPE {
				continue
			}
			spec := types.Specs[0].(*ast.TypeSpec)
			add(spec.Name.Name, types.Doc.Text(), false)
			_, binds := spec.Type.(*ast.InterfaceType)
			for node := range ast.Preorder(spec) {
				if field, ok := node.(*ast.Field); ok && len(field.Names) > 0 {
					// A layer is not a plugin.
					add(spec.Name.Name+"."+field.Names[0].Name, field.Doc.Text(), binds && filepath.Base(name) != "layer.go")
				}
			}
		}
	}
	return binding, all
}

func TestEverySentenceHasACheckAndABug(t *testing.T) {
	var planted []string
	for _, bug := range bugs {
		planted = append(planted, string(bug.rule))
	}
	binding, all := contracts(t)
	for _, sentence := range binding {
		if !slices.Contains(planted, sentence) && !slices.ContainsFunc(unchecked, func(start string) bool { return strings.HasPrefix(sentence, start) }) {
			t.Errorf("no planted bug breaks this sentence, so give it a rule, a check and a bug:\n%s", sentence)
		}
	}
	file, err := parser.ParseFile(token.NewFileSet(), "rules.go", nil, 0)
	check(t, err)
	for node := range ast.Preorder(file) {
		if literal, ok := node.(*ast.BasicLit); ok {
			if text := strings.Trim(literal.Value, "`"); !slices.Contains(all, text) {
				t.Errorf("pkg/volume no longer says:\n%s", text)
			} else if !slices.Contains(planted, text) {
				t.Errorf("no planted bug breaks this rule:\n%s", text)
			}
		}
	}
}
