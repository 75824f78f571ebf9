package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// faulty is a plugin whose Provision does as a test says.
type faulty struct {
	volume.Mounter
	volume.Unmounter
	name      string
	provision func(context.Context) (volume.Volume, error)
}

func (f faulty) Name() string                                     { return f.name }
func (faulty) Init(volume.Host) error                             { return nil }
func (faulty) Info(context.Context) (volume.Info, error)          { return volume.Info{}, nil }
func (faulty) Delete(context.Context, volume.DeleteRequest) error { return nil }
func (f faulty) Provision(ctx context.Context, _ volume.ProvisionRequest) (volume.Volume, error) {
	return f.provision(ctx)
}

// create runs "berth create db" on a new root.
func create(t *testing.T, provision func(context.Context) (volume.Volume, error), stdout, stderr io.Writer, args ...string) int {
	t.Helper()
	kind := Type("faulty", func(c struct{ Name string }) faulty { return faulty{name: c.Name, provision: provision} })
	args = append(args, "--root", t.TempDir(), "--config", os.DevNull, "create", "db", "--size", "1Gi")
	return execute([]PluginType{kind}, args, stdout, stderr)
}

const hostile = "a\x1b[2J\u009b\u202e\r\x7fb"

func TestBackendTextIsEscaped(t *testing.T) {
	var stdout, stderr bytes.Buffer
	status := create(t, func(context.Context) (volume.Volume, error) {
		return volume.Volume{}, errors.New(hostile + "\nnext")
	}, &stdout, &stderr)
	if got := stderr.String(); status != 1 || strings.Count(got, "\n") != 1 || !strings.Contains(got, `a\x1b[2J\u009b\u202e\r\x7fb; next`) {
		t.Errorf("status %d, error %q", status, got)
	}

	create(t, func(context.Context) (volume.Volume, error) { return volume.Volume{Handle: hostile}, nil }, &stdout, &stderr, "-o", "json")
	var got struct{ Handle string }
	if err := json.Unmarshal(stdout.Bytes(), &got); err != nil || got.Handle != hostile || strings.ContainsAny(stdout.String(), "\x1b\u009b\u202e\r\x7f") {
		t.Errorf("JSON %q, %v", &stdout, err)
	}

	stdout.Reset()
	err := (&console{stdout: &stdout}).print(nil, table{{"café\t\xff", "", hostile}})
	if want := `café\t\xff  -  a\x1b[2J\u009b\u202e\r\x7fb` + "\n"; stdout.String() != want || err != nil {
		t.Errorf("table %q, %v", &stdout, err)
	}
}

func TestWarningNamesACommand(t *testing.T) {
	var stdout, stderr bytes.Buffer
	status := create(t, func(ctx context.Context) (volume.Volume, error) {
		volume.Warn(ctx, fmt.Sprint("cannot list the volumes: ", volume.DoRepair.On("db")))
		return volume.Volume{Handle: "h"}, nil
	}, &stdout, &stderr, "-o", "json")
	const want = "cannot list the volumes: run `berth repair db`"
	if status != 0 || stderr.String() != "berth: warning: "+want+"\n" || !strings.Contains(stdout.String(), want) {
		t.Errorf("status %d, output %s, errors %q", status, &stdout, &stderr)
	}
}

func TestTimeoutAndInterruptCancelThePlugin(t *testing.T) {
	for want, timeout := range map[string]string{"timed out after 300ms": "300ms", "interrupted": "0"} {
		var stderr bytes.Buffer
		status := create(t, func(ctx context.Context) (volume.Volume, error) {
			if want == "interrupted" {
				_ = unix.Kill(os.Getpid(), unix.SIGINT)
			}
			<-ctx.Done()
			return volume.Volume{}, ctx.Err()
		}, io.Discard, &stderr, "--timeout", timeout)
		if got := stderr.String(); status != 1 || !strings.Contains(got, want) || strings.Count(got, "\n") != 1 {
			t.Errorf("status %d, error %q; want %q", status, got, want)
		}
	}
}

func TestRemediesReadAsCommands(t *testing.T) {
	const want = "taken: run `berth wipe db --yes`, or use --take-over"
	taken := volume.Errorf(volume.ErrConflict, "taken: %v, or %v", volume.Remedy{Action: volume.DoWipe, Volume: "db"}, volume.Remedy{Action: volume.DoTakeOver})
	var stderr bytes.Buffer
	create(t, func(context.Context) (volume.Volume, error) { return volume.Volume{}, taken }, io.Discard, &stderr)
	late := (&app{timeout: time.Nanosecond}).bounded(t.Context(), func(context.Context) error { return taken })
	for _, got := range []string{stderr.String(), late.Error()} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func openTerminal(t *testing.T) (screen, terminal *os.File) {
	t.Helper()
	t.Setenv("TERM", "xterm")
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = screen.Close() })
	n, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)); err == nil {
		terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return screen, terminal
}

func TestProgressShowsOnATerminalAndIsCleared(t *testing.T) {
	screen, terminal := openTerminal(t)
	shown, all := make(chan struct{}), make(chan string)
	go func() {
		var text bytes.Buffer
		for !strings.Contains(text.String(), "db: copying 25%") {
			if _, err := io.CopyN(&text, screen, 1); err != nil {
				break
			}
		}
		close(shown)
		_, _ = io.Copy(&text, screen) // ends when the terminal is closed
		all <- text.String()
	}()
	status := create(t, func(ctx context.Context) (volume.Volume, error) {
		volume.ReportProgress(ctx, volume.Progress{Work: "copying", Done: 1, Total: 4})
		select {
		case <-shown:
			return volume.Volume{Handle: "h"}, nil
		case <-time.After(time.Minute):
			return volume.Volume{}, errors.New("no progress was shown")
		}
	}, io.Discard, terminal)
	_ = terminal.Close()
	if text := <-all; status != 0 || !strings.HasSuffix(text, "\r\x1b[K") {
		t.Errorf("status %d, screen %q", status, text)
	}
}

func TestEveryCommandHasAnExampleAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join("..", "..", "docs", "cli.md"))
	if err != nil {
		t.Fatal(err)
	}
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		if name := strings.TrimPrefix(cmd.CommandPath(), "berth "); !bytes.Contains(manual, []byte("`"+name)) {
			t.Errorf("docs/cli.md lacks %s", name)
		}
		for _, child := range cmd.Commands() {
			if cmd.Name() != "completion" { // cobra explains each shell
				check(child)
			}
		}
	}
	check(rootCommand(&app{settings: &settings{}, out: &console{}}))
}
