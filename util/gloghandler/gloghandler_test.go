package gloghandler

import (
	"errors"
	"flag"
	"log/slog"
	"os"
	"regexp"
	"testing"
)

// logged returns what glog writes for work, with each header cut down to severity and file.
func logged(t *testing.T, v, vmodule string, work func(*slog.Logger)) string {
	t.Helper()
	file, err := os.Create(t.TempDir() + "/stderr")
	if err = errors.Join(err, flag.Set("logtostderr", "true"), flag.Set("v", v), flag.Set("vmodule", vmodule)); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	os.Stderr = file
	work(slog.New(New()))
	text, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(?m)^(.).* (\S+):\d+\]`).ReplaceAllString(string(text), "$1 $2")
}

func TestLines(t *testing.T) {
	got := logged(t, "0", "", func(log *slog.Logger) {
		log.Info("plain")
		log.With("volume", "db").WithGroup("step").Warn("slow", "name", "two words")
		log.Error("two\nlines", "msg", "kept")
	})
	want := `I gloghandler_test.go plain
W gloghandler_test.go slow volume=db step.name="two words"
E gloghandler_test.go "two\nlines" msg=kept
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestVerbosity(t *testing.T) {
	const one, two = "I gloghandler_test.go one\n", "I gloghandler_test.go two\n"
	for _, c := range []struct{ v, vmodule, want string }{
		{"0", "", ""}, {"1", "", one}, {"2", "", one + two}, {"0", "gloghandler_test=1", one}, {"0", "gloghandler=2", ""},
	} {
		got := logged(t, c.v, c.vmodule, func(log *slog.Logger) {
			log.Debug("one")
			log.Log(t.Context(), slog.LevelDebug-4, "two")
		})
		if got != c.want {
			t.Errorf("-v=%s -vmodule=%s: got %q, want %q", c.v, c.vmodule, got, c.want)
		}
	}
}
