package fileperm

import (
	"fmt"
	"testing"
)

func TestParseOwner(t *testing.T) {
	if uid, gid, err := ParseOwner("70:080"); uid != 70 || gid != 80 || err != nil {
		t.Errorf("got %d:%d, %v", uid, gid, err)
	}
	for _, text := range []string{"", "70", "70:", ":70", "root:root", "-1:0", "4294967295:0", "0:4294967296", "1:2:3"} {
		if _, _, err := ParseOwner(text); err == nil {
			t.Errorf("took %q", text)
		}
	}
}

func TestParseMode(t *testing.T) {
	for text, want := range map[string]uint32{"750": 0o750, "0750": 0o750, "0o750": 0o750, "2775": 0o2775, "0": 0} {
		if got, err := ParseMode(text); got != want || err != nil {
			t.Errorf("ParseMode(%q) = %o, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "788", "10000", "u+x", "-1"} {
		if _, err := ParseMode(text); err == nil {
			t.Errorf("took %q", text)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("70:70")
	f.Add("0750")
	f.Fuzz(func(t *testing.T, text string) {
		if mode, _ := ParseMode(text); mode > 0o7777 {
			t.Errorf("ParseMode(%q) = %o", text, mode)
		}
		uid, gid, _ := ParseOwner(text)
		if u, g, err := ParseOwner(fmt.Sprintf("%d:%d", uid, gid)); u != uid || g != gid || err != nil {
			t.Errorf("ParseOwner(%q) = %d:%d, which does not read back", text, uid, gid)
		}
	})
}
