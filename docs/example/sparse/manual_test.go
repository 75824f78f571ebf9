package sparse_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualQuotesTheCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	code := read("sparse.go") + read("attach.go") + read("../logged/logged.go") + read("sparse_test.go") + read("../berth-sparse/main.go")
	quotes := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../writing-a-plugin.md"), -1)
	if len(quotes) == 0 {
		t.Fatal("the manual quotes no code")
	}
	for _, quote := range quotes {
		if !strings.Contains(code, quote[1]) {
			t.Errorf("the example no longer has:\n%s", quote[1])
		}
	}
}
