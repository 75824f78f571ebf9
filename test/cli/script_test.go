package cli_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// TestScripts runs each script without an agent and with one, and compares
// all that berth said in the two runs.
func TestScripts(t *testing.T) {
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	scripts, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(scripts) == 0 {
		t.Fatal("no scripts: ", err)
	}
	for _, file := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			t.Parallel()
			alone, agent := runScript(t, "alone", file), runScript(t, "agent", file)
			if d := diff.Diff("alone", alone, "agent", agent); len(d) > 0 && len(alone) > 0 && len(agent) > 0 && !t.Failed() {
				t.Errorf("an agent changes the output:\n%s", d)
			}
		})
	}
}

// script is one run of a script.
type script struct {
	*node
	transcript []byte
}

func runScript(t *testing.T, way, file string) []byte {
	var s script
	t.Run(way, func(t *testing.T) {
		testscript.Run(t, testscript.Params{
			Files:       []string{file},
			WorkdirRoot: testenv.Dir(t),
			Setup: func(env *testscript.Env) error {
				s.node = newNode(env.T().(testing.TB))
				s.Dir, s.Root = env.WorkDir, filepath.Join(env.WorkDir, "root")
				if _, err := os.Stat(filepath.Join(s.Dir, "config.yaml")); err == nil {
					s.Config = filepath.Join(s.Dir, "config.yaml")
				}
				env.Vars = append(env.Vars, "BERTH="+s.Program, "BERTH_ROOT="+s.Root, "BERTH_CONFIG="+s.Config)
				if way == "agent" {
					env.Defer(s.StartAgent().Stop)
				}
				return nil
			},
			Cmds: map[string]func(*testscript.TestScript, bool, []string){
				"berth": s.berthCommand, "status": s.statusCommand, "wrong": s.wrongCommand,
				"keep": keepCommand, "loops": s.loopsCommand,
			},
		})
	})
	return s.transcript
}

// berth ARGS expects status 0, and ! berth ARGS expects 1.
func (s *script) berthCommand(ts *testscript.TestScript, neg bool, args []string) {
	if neg {
		s.run(ts, 1, args)
	} else {
		s.run(ts, 0, args)
	}
}

// status N ARGS expects status N.
func (s *script) statusCommand(ts *testscript.TestScript, _ bool, args []string) {
	status, err := strconv.Atoi(args[0])
	ts.Check(err)
	s.run(ts, status, args[1:])
}

// wrong TEXT ARGS expects status 2, and nothing but one line that holds TEXT.
func (s *script) wrongCommand(ts *testscript.TestScript, _ bool, args []string) {
	p := s.run(ts, 2, args[1:])
	if line := p.stderr.String(); p.stdout.Len() > 0 || strings.Count(line, "\n") != 1 || !strings.Contains(line, args[0]) {
		ts.Fatalf("want one line with %q", args[0])
	}
}

// keep NAME puts the last command's output in a variable.
func keepCommand(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSuffix(ts.ReadFile("stdout"), "\n"))
}

// loops N expects N loop devices, and with 0 no mount either.
func (s *script) loopsCommand(ts *testscript.TestScript, _ bool, args []string) {
	loops, mounts := testenv.Loops(s, s.Dir), testenv.Mounts(s, s.Dir)
	if strconv.Itoa(len(loops)) != args[0] || len(loops) == 0 && len(mounts) > 0 {
		ts.Fatalf("found devices %v and mounts %v", loops, mounts)
	}
}

// varying matches what two runs need not share: ids, times, devices, processes and padding.
var varying = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:.+Z-]+|deleted-\w+|loop\d+|run-\d+-[\w.]+|pid[ =]\d+|  +`)

func (s *script) run(ts *testscript.TestScript, want int, args []string) *process {
	p := s.command(args...)
	p.Dir = ts.MkAbs(".")
	err := p.Run()
	fmt.Fprint(ts.Stdout(), &p.stdout)
	fmt.Fprint(ts.Stderr(), &p.stderr)
	if p.ProcessState.ExitCode() != want {
		ts.Fatalf("%v, want status %d", cmp.Or[any](err, "success"), want)
	}
	said := fmt.Sprintf("$ berth %v\n%s[stderr]\n%s", args, &p.stdout, &p.stderr)
	s.transcript = append(s.transcript, varying.ReplaceAllString(strings.ReplaceAll(said, s.Dir, "$WORK"), "~")...)
	return p
}
