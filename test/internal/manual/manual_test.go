package manual

import (
	"strings"
	"testing"
)

func TestFindGivesABlockWithoutItsFences(t *testing.T) {
	block := Find(t, "README.md", "sh", "make demo")
	if !strings.HasPrefix(block.Text, "make demo") || !strings.HasSuffix(block.Text, "\n") || strings.Contains(block.Text, "`") {
		t.Errorf("got %+v", block)
	}
}

func TestCommandStopsAtAFailureInAPipe(t *testing.T) {
	out, err := Block{Text: "echo first\nfalse | cat\necho second\n"}.Command().Output()
	if err == nil || string(out) != "first\n" {
		t.Errorf("got %q, %v", out, err)
	}
}
