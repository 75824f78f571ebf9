package token

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	for token, valid := range map[string]bool{
		"6d307021-1f03-4458-ace2-20e37178f831": true, "A_b": true, strings.Repeat("a", 64): true,
		"": false, strings.Repeat("a", 65): false, "a/b": false, "a.b": false, "a\n": false, "é": false,
	} {
		if err := Check(token); (err == nil) != valid {
			t.Errorf("Check(%q) = %v", token, err)
		}
	}
}
