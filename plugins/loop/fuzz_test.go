package loop

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

// A handle is made of a name and a token, and must lead back to them.
func FuzzHandle(f *testing.F) {
	f.Add("db", "0b0e5a0c-6f0e-4c53-9d5e-1f6c1d0f7a11", `{"root": "r"}`)
	f.Add("a.img.tags", "partial", "")
	f.Add(strings.Repeat("n", 253), strings.Repeat("t", 64), "")
	f.Add("../db", "../x", "")
	f.Fuzz(func(t *testing.T, name, token, origin string) {
		if len(origin) > 255 || !utf8.ValidString(origin) {
			return
		}
		dir, err := filepath.EvalSymlinks(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		tags := volume.Tags{Name: name, Token: token, Origin: origin}
		path, err := store(dir).create(tags, func(*os.File) error { return nil })
		if err == nil {
			if found, err := store(dir).find(token); found != path || filepath.Dir(path) != dir || readTags(path) != tags {
				t.Fatalf("%+v was put at %q, is found at %q (%v) and has the tags %+v", tags, path, found, err, readTags(path))
			}
			if other, _ := store(dir).find(token[1:]); other != "" {
				t.Fatalf("the token %q finds %s", token[1:], other)
			}
			err = remove(path, token)
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 || err != nil && !errors.Is(err, volume.ErrInvalid) {
			t.Fatalf("%+v gave %v and left %v", tags, err, left)
		}
	})
}

// Tags decide what a delete removes, so a file of tags counts only for its own image.
func FuzzReadTags(f *testing.F) {
	f.Add(`{"token": "abc", "name": "db", "origin": "o"}`)
	f.Add(`{"token": "other", "name": "db"}`)
	f.Add(`{"token": "abc", "name": 1}`)
	image := filepath.Join(f.TempDir(), "db.abc"+imageSuffix)
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(image+tagsSuffix, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if tags := readTags(image); tags != (volume.Tags{}) && tags.Token != "abc" {
			t.Fatalf("%q gave %+v", text, tags)
		}
	})
}
