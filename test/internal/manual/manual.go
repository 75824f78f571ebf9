// Package manual reads the examples in the project's pages, so that tests can
// run them as they are written.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Block is one fenced code block.
type Block struct {
	// Page is a path in the checkout, and Line is that of the opening fence.
	Page string
	Line int
	// Lang is the word after the opening fence, such as "sh".
	Lang string
	Text string
}

// Blocks returns the code blocks of a page, such as "docs/rbd.md", in order.
func Blocks(t testing.TB, page string) []Block {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testenv.Checkout(t), page))
	if err != nil {
		t.Fatal(err)
	}
	var (
		blocks []Block
		open   *Block
		indent string // a block in a list item is indented as a whole
	)
	for i, line := range strings.SplitAfter(string(text), "\n") {
		lang, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open, indent = &Block{Page: page, Line: i + 1, Lang: lang}, line[:strings.Index(line, "`")]
		case fence:
			blocks, open = append(blocks, *open), nil
		case open != nil:
			open.Text += strings.TrimPrefix(line, indent)
		}
	}
	if open != nil {
		t.Fatalf("%s:%d: the code block is never closed", page, open.Line)
	}
	return blocks
}

// Find returns the block of a page that is in the language and contains the
// text. It fails the test unless there is exactly one.
func Find(t testing.TB, page, lang, text string) Block {
	t.Helper()
	var found []Block
	for _, block := range Blocks(t, page) {
		if block.Lang == lang && strings.Contains(block.Text, text) {
			found = append(found, block)
		}
	}
	if len(found) != 1 {
		t.Fatalf("%s has %d %s blocks that contain %q, want one", page, len(found), lang, text)
	}
	return found[0]
}

// Command returns a shell that runs the block, and stops at the first command
// that fails. It traces each command on standard error.
func (b Block) Command() *exec.Cmd {
	return exec.Command("bash", "-euxo", "pipefail", "-c", b.Text)
}
