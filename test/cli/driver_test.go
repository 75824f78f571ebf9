package cli_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

// withDriver is [bothWays] on a node that has the volume db, of the CSI test driver.
func withDriver(t *testing.T, options csitest.Options, test func(*node, *csitest.Backend)) {
	for _, way := range []string{"alone", "agent"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			backend := csitest.New(t, options)
			n := newNode(t)
			n.Configure(fmt.Sprintf("plugins: {san: {type: csi, endpoint: %q, retryFor: 10ms}}", backend.Start("node-1").Endpoint))
			if way == "agent" {
				defer n.StartAgent().Stop()
			}
			n.Run("create", "db", "--size", "32Mi", "--fs", "ext4")
			test(n, backend)
			n.Run("drain")
		})
	}
}

// wantMatch checks that a line of text matches the pattern.
func (n *node) wantMatch(text, pattern string) {
	n.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		n.Errorf("no line matches %q:\n%s", pattern, text)
	}
}

// paste runs the import that forget printed, in a shell.
func (n *node) paste(forgot string) {
	n.Helper()
	_, line, _ := strings.Cut(forgot, "to bring it back: ")
	shell := exec.Command("sh", "-c", line)
	shell.Env = append(n.Command().Env, "PATH="+filepath.Dir(n.Program)+":"+os.Getenv("PATH"))
	if out, err := shell.CombinedOutput(); err != nil || line == "" {
		n.Fatalf("%s\n%v: %s", forgot, err, out)
	}
}

func TestStalledWorkIsShownAndCancelled(t *testing.T) {
	withDriver(t, csitest.Options{}, func(n *node, backend *csitest.Backend) {
		path := n.Run("mount", "db", "--workload", "web")
		berthcmd.PutData(n, path, "kept")
		backend.Inject(csistate.Fault{Method: "NodeExpandVolume", Action: csistate.FailBefore, Code: codes.InvalidArgument})
		if got := n.Try("expand", "db", "--size", "64Mi"); got.Status == 0 || !strings.Contains(got.Stderr, "`berth cancel db`") {
			n.Fatalf("expand: %+v", got)
		}
		n.wantMatch(n.Run("show", "db"), `^Stalled: +expand: .*NodeExpandVolume`)
		got := n.Try("recover")
		if got.Status != 0 || !strings.Contains(got.Stdout, "0 failed, 1 stalled") {
			n.Errorf("recover: %+v", got)
		}
		n.wantMatch(got.Stderr, "^berth: db has stalled: .*run `berth cancel db`")
		n.wantMatch(n.Run("recover", "-o", "json"), "run `berth cancel db`")

		n.wantMatch(n.Run("cancel", "db"), `\Acancelled the expand of db\n.*filesystem may be smaller`)
		if v := n.Show("db"); len(v.Operations) > 0 {
			n.Errorf("after the cancel: %+v", v.Operations)
		}
		n.wantMatch(n.Run("recover"), `0 failed$`)
		berthcmd.WantData(n, path, "kept")
	})
}

func TestUnfinishedWorkIsShown(t *testing.T) {
	withDriver(t, csitest.Options{}, func(n *node, backend *csitest.Backend) {
		backend.Inject(csistate.Fault{Method: "DeleteVolume", Action: csistate.FailBefore, Code: codes.Unavailable})
		n.refused(n.command("delete", "db"), "`berth cancel db`")
		n.wantMatch(n.Run("show", "db"), `^Unfinished: +delete: `)
		n.Run("cancel", "db")
		backend.Heal()
		n.Run("recover")
		n.Run("mount", "db", "--workload", "web")
	})
}

func TestSnapshotTakesParametersAndNoFreeze(t *testing.T) {
	quirks := csistate.Quirks{SnapshotNeeds: map[string]string{"force": "a,b=c"}, Freezes: true}
	withDriver(t, csitest.Options{Quirks: quirks}, func(n *node, backend *csitest.Backend) {
		n.Run("mount", "db", "--workload", "web")
		n.Run("snapshot", "create", "db", "s", "--param", "force=a,b=c", "--no-freeze")
		if snapshots := backend.State().Snapshots; len(snapshots) != 1 {
			n.Errorf("the driver has %v", snapshots)
		}
	})
}

func TestForgetPrintsTheWayBackWithTheContext(t *testing.T) {
	withDriver(t, csitest.Options{Zone: "a", AnyContext: true, Quirks: csistate.Quirks{HidesContext: true}}, func(n *node, _ *csitest.Backend) {
		berthcmd.PutData(n, n.Run("mount", "db", "--workload", "web"), "kept")
		n.Run("drain")
		want := n.Show("db")
		if len(want.Context) == 0 || len(want.Topology) == 0 {
			n.Fatalf("the driver gave no context or topology: %+v", want)
		}
		n.Run("update", "db", "--context", "note=it's $HOME, `true`", "--context", "gone=1")
		n.Run("update", "db", "--context", "gone=")
		want.Context["note"] = "it's $HOME, `true`"

		n.paste(n.Run("forget", "db"))
		got := n.Show("db")
		if !maps.Equal(got.Context, want.Context) || !reflect.DeepEqual(got.Topology, want.Topology) || got.Size != want.Size || !got.Owned {
			n.Errorf("got %+v\nwant %+v", got, want)
		}
		berthcmd.WantData(n, n.Run("mount", "db", "--workload", "web"), "kept")
	})
}

func TestForgetPrintsTheWayBackWithTheSettings(t *testing.T) {
	bothWays(t, func(n *node) {
		n.Run("create", "db", "--size", "16Mi", "--sub-path", "my data", "--owner", "70:70", "--mode", "750", "--mount-option", "commit=77")
		berthcmd.PutData(n, n.Run("mount", "db", "--workload", "web"), "kept")
		forgot := n.Try("forget", "db", "--force")
		if !strings.Contains(forgot.Stderr, "--mount-option") || strings.Contains(forgot.Stdout+forgot.Stderr, "commit") {
			n.Errorf("forget: %+v", forgot)
		}
		n.paste(forgot.Stdout)
		berthcmd.WantData(n, n.Run("mount", "db", "--workload", "web"), "kept")
		n.Run("drain")
		n.Run("delete", "db")
	})
}

func TestImportWithoutValidation(t *testing.T) {
	quirks := csistate.Quirks{ConfirmsOnly: "MULTI_NODE_MULTI_WRITER", HidesContext: true}
	withDriver(t, csitest.Options{AnyContext: true, Quirks: quirks}, func(n *node, _ *csitest.Backend) {
		handle := n.Show("db").Handle
		n.Run("forget", "db")
		if got := n.Try("import", "db", "--handle", handle); got.Status == 0 || !strings.Contains(got.Stderr, "--no-validate") {
			n.Fatalf("import: %+v", got)
		}
		n.Run("import", "db", "--handle", handle, "--no-validate")
		n.Run("mount", "db", "--workload", "web")
	})
}

func TestWarningsGoToStandardError(t *testing.T) {
	bothWays(t, func(n *node) {
		n.Run("create", "db", "--size", "16Mi", "--sub-path", "pgdata")
		handle := n.Show("db").Handle
		n.Run("forget", "db")
		got := n.Try("import", "db", "--handle", handle, "--sub-path", "data", "-o", "json")
		var v manager.Volume
		if err := json.Unmarshal([]byte(got.Stdout), &v); err != nil || got.Status != 0 || len(v.Warnings) != 1 || got.Stderr != "berth: warning: "+v.Warnings[0]+"\n" {
			n.Errorf("import: %+v, %v", got, err)
		}
	})
}

func TestLastErrorNamesACommand(t *testing.T) {
	bothWays(t, func(n *node) {
		n.Run("create", "db", "--size", "16Mi")
		n.Run("run", "-v", "db:mnt", "true")
		image, err := os.OpenFile(n.Show("db").Handle, os.O_WRONLY, 0)
		n.must(err)
		defer image.Close()
		_, err = image.WriteAt(make([]byte, 1024), 1024) // the superblock
		n.must(err)
		n.refused(n.command("mount", "db", "--workload", "web"), "`berth repair db`")
		n.wantMatch(n.Run("show", "db"), "^Last error: .*`berth repair db`")
		n.wantMatch(n.Run("ls", "-o", "json"), "last_error.*`berth repair db`")
	})
}
