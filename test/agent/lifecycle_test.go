package agent

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestStopAndKillDisturbNoMount(t *testing.T) {
	n := newNode(t, "serve: {docker: $DIR/docker.sock}")
	agent := n.StartAgent()
	path := seed(t, n, "db", "loop")
	held, err := os.Create(filepath.Join(path, "held"))
	berthcmd.Check(t, err)
	defer held.Close()
	mounts, loops := testenv.Mounts(t, n.Dir), testenv.Loops(t, n.Dir)

	for _, end := range []func(*berthcmd.Agent){(*berthcmd.Agent).Kill, (*berthcmd.Agent).Stop} {
		end(agent)
		berthcmd.WantData(t, path, "db")
		n.Run("ls") // with or without a stale socket
		agent = n.StartAgent()
		_, err := held.WriteString("more")
		berthcmd.Check(t, err)
		berthcmd.Check(t, held.Sync())
		if !slices.Equal(mounts, testenv.Mounts(t, n.Dir)) || !slices.Equal(loops, testenv.Loops(t, n.Dir)) {
			t.Fatal("the mounts or devices changed")
		}
	}
	agent.Stop()
	if sockets, _ := filepath.Glob(n.Dir + "/*.sock"); len(sockets) > 0 {
		t.Errorf("a stopped agent left %v", sockets)
	}
}

func TestVolumesAreBackWhenReady(t *testing.T) {
	n := newNode(t, "")
	path := seed(t, n, "db", "loop")
	n.Run("drain", "--keep-claims", "--wait")
	if mounts := testenv.Mounts(t, n.Dir); len(mounts) > 0 {
		t.Fatalf("drain left %v", mounts)
	}
	n.StartAgent()
	berthcmd.WantData(t, path, "db")
	if status := health(t, n); status != http.StatusOK {
		t.Errorf("health is %d", status)
	}
}

func TestHungVolumeDelaysReadinessOnlyForAWhile(t *testing.T) {
	n, backend, _ := newCSINode(t)
	local, remote := seed(t, n, "local", "loop"), seed(t, n, "remote", "nas")
	n.Run("drain", "--keep-claims", "--wait")
	backend.Inject(csistate.Fault{Method: "NodeStageVolume", Action: csistate.Hang})

	patient := n.SpawnAgent("--ready-timeout", "1h")
	patient.AwaitLog("listening")
	testenv.Eventually(t, "the other volume is back", func() bool { return n.Show("local").State == manager.StateInUse })
	berthcmd.WantData(t, local, "local")
	if status := health(t, n); status != http.StatusServiceUnavailable {
		t.Errorf("health is %d during recovery", status)
	}
	patient.Stop()

	n.StartAgent("--ready-timeout", "100ms")
	wantSeries(t, scrape(t, n), map[string]float64{`berth_volume_healthy{plugin="nas",volume="remote"}`: 0})
	backend.Heal()
	testenv.Eventually(t, "the hung volume is back", func() bool { return n.Show("remote").State == manager.StateInUse })
	berthcmd.WantData(t, remote, "remote")
}

func TestUnfinishedReleaseIsRetried(t *testing.T) {
	n, backend, _ := newCSINode(t)
	n.StartAgent()
	seed(t, n, "db", "nas")
	backend.Inject(csistate.Fault{Method: "ControllerUnpublishVolume", Action: csistate.FailBefore})
	n.Run("unmount", "db", "--workload", "web")
	wantSeries(t, scrape(t, n), map[string]float64{`berth_volumes{plugin="nas",state="releasing"}`: 1})
	backend.Heal()
	testenv.Eventually(t, "the agent detaches the volume", func() bool { return len(backend.Uses()) == 0 })
}

func TestSecondAgentIsRefused(t *testing.T) {
	n := newNode(t, "serve: {docker: $DIR/docker.sock}")
	n.StartAgent()
	for want, args := range map[string][]string{
		"an agent already serves": {"agent"},
		"another program listens": {"agent", "--root", n.Dir + "/other"},
	} {
		if result := n.Try(args...); result.Status != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v gave %+v, want %q", args, result, want)
		}
	}
	if status, reply := berthcmd.Request(t, n.Dir+"/docker.sock", http.MethodPost, "/Plugin.Activate", ""); status != http.StatusOK || health(t, n) != http.StatusOK {
		t.Errorf("the first agent answers %d %s", status, reply)
	}
}

func TestLogLevels(t *testing.T) {
	n := newNode(t, "")
	for _, c := range []struct {
		flags  []string
		traced bool
	}{{nil, false}, {[]string{"-v=2"}, true}, {[]string{"--vmodule=trace=2"}, true}, {[]string{"-vmodule=trace=2"}, true}, {[]string{"-vmodule", "other=2"}, false}} {
		agent := n.StartAgent(c.flags...)
		agent.Stop()
		log := agent.Log()
		if !regexp.MustCompile(`(?m)^I\d{4} [\d:.]+ +\d+ agent.go:\d+\] ready`).MatchString(log) || strings.Contains(log, "operation Recover") != c.traced {
			t.Errorf("with %v the log is:\n%s", c.flags, log)
		}
	}
	agent := n.StartAgent("--log-dir", "logs")
	agent.Stop()
	text, err := os.ReadFile(filepath.Join(n.Dir, "logs", filepath.Base(n.Program)+".INFO"))
	if berthcmd.Check(t, err); !strings.Contains(string(text), "] ready") || agent.Log() != "" {
		t.Errorf("the file has %q, and standard error %q", text, agent.Log())
	}
}

func TestMetrics(t *testing.T) {
	n := newNode(t, "")
	n.StartAgent()
	path := seed(t, n, "db", "loop")
	n.Run("create", "spare", "--size", "32Mi")
	n.Try("mount", "absent", "--workload", "web")
	const used = `berth_volume_used_bytes{plugin="loop",volume="db"}`
	before := scrape(t, n)[used]
	berthcmd.PutData(t, path, strings.Repeat("x", 4<<20))

	series := scrape(t, n)
	wantSeries(t, series, map[string]float64{
		`berth_plugin_calls_total{name="Provision",plugin="loop",result="ok"}`:     2,
		`berth_plugin_call_duration_seconds_count{name="Provision",plugin="loop"}`: 2,
		`berth_plugin_calls_in_flight{name="Provision",plugin="loop"}`:             0,
		`berth_operations_total{name="SetUp",plugin="",result="failed"}`:           1,
		`berth_volumes{plugin="loop",state="in-use"}`:                              1,
		`berth_volumes{plugin="loop",state="created"}`:                             1,
		`berth_volume_size_bytes{plugin="loop",volume="spare"}`:                    32 << 20,
		`berth_volume_claims{plugin="loop",volume="db"}`:                           1,
		`berth_volume_healthy{plugin="loop",volume="db"}`:                          1,
		`berth_plugin_healthy{plugin="loop"}`:                                      1,
	})
	if grown := series[used] - before; grown < 3<<20 || grown > 5<<20 {
		t.Errorf("usage grew by %v bytes after a write of 4 MiB", grown)
	}
}

func TestIdleAgentDoesNoWork(t *testing.T) {
	n := newNode(t, "")
	seed(t, n, "db", "loop")
	agent := n.StartAgent()
	// Counted in CPU time, which other load on the machine does not add to.
	testenv.Eventually(t, "the agent takes under 2 ms of CPU in 3 s", func() bool {
		before := cpuTime(t, agent.PID())
		time.Sleep(3 * time.Second)
		return cpuTime(t, agent.PID())-before < 2*time.Millisecond
	})
}

func cpuTime(t *testing.T, pid int) time.Duration {
	var spent unix.Timespec
	berthcmd.Check(t, unix.ClockGettime(int32(^pid<<3|2), &spent)) // as clock_getcpuclockid makes it
	return time.Duration(spent.Nano())
}
