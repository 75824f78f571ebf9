package manual

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Machine is a root directory that looks like a fresh system with berth
// installed. It shares the host's programs, read-only, and its kernel. So an
// example keeps its paths, such as /etc/berth, and touches none of the host's files.
type Machine struct {
	t    testing.TB
	root string
}

// fillRoot fills the current directory. Its argument is the berth program,
// which appears in /root as it does in a checkout.
const fillRoot = `
mkdir -p dev etc/berth mnt proc root/bin run srv sys tmp var/lib local
for dir in bin lib lib64 sbin usr; do
	if [ -L /$dir ]; then cp -P /$dir .; elif [ -d /$dir ]; then mkdir $dir; mount -o bind,ro /$dir $dir; fi
done
for dir in dev proc sys; do mount --rbind /$dir $dir; done
for file in alternatives group hosts ld.so.cache mke2fs.conf nsswitch.conf passwd; do
	if [ -e /etc/$file ]; then cp -RH /etc/$file etc; fi
done
touch root/bin/berth; mount -o bind,ro "$0" root/bin/berth
ln -s /root/bin/berth local/berth; mount --bind local usr/local/bin
`

// NewMachine makes a machine that lasts as long as the test.
func NewMachine(t testing.TB) *Machine {
	t.Helper()
	m := &Machine{t: t, root: filepath.Join(testenv.Dir(t), "machine")}
	// The root has to be a mount, or the mount table would lack it.
	script := `mkdir "$1"; mount --bind "$1" "$1"; cd "$1"` + fillRoot
	if out, err := exec.Command("bash", "-euc", script, testenv.Binary(t), m.root).CombinedOutput(); err != nil {
		t.Fatalf("making a machine: %v\n%s", err, out)
	}
	return m
}

// Write makes one of the machine's files, which is executable.
func (m *Machine) Write(path, text string) {
	m.t.Helper()
	path = filepath.Join(m.root, path)
	// A process that is forked while the file is open would make it busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		m.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		m.t.Fatal(err)
	}
}

// Run runs a script in /root, as [Block.Command] does. It fails the test unless
// the script succeeds, and returns its standard output.
func (m *Machine) Run(script string) string {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	var trace strings.Builder
	cmd := m.command(ctx, script)
	cmd.Stderr = &trace
	out, err := cmd.Output()
	if err != nil {
		m.t.Fatalf("%v:\n%s%s", err, &trace, out)
	}
	return string(out)
}

// StartAgent runs an agent until the test ends, and waits until it is ready.
func (m *Machine) StartAgent() {
	m.t.Helper()
	testenv.RequireTools(m.t, "curl")
	// The test's own context would end it just as the clean-ups begin to call it.
	cmd := m.command(context.Background(), "exec berth agent 2>/tmp/agent.log")
	if err := cmd.Start(); err != nil {
		m.t.Fatal(err)
	}
	m.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	m.Run(`set +x
for _ in $(seq 1200); do
	if curl -sf --unix-socket /var/lib/berth/berth.sock http://berth/healthz; then exit; fi
	if grep -qs '^berth: ' /tmp/agent.log; then break; fi
	sleep 0.05
done
cat /tmp/agent.log; exit 1`)
}

func (m *Machine) command(ctx context.Context, script string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/bash", Block{Text: script}.Command().Args[1:]...)
	cmd.Dir, cmd.WaitDelay = "/root", time.Second
	cmd.Env = []string{"HOME=/root", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: m.root, Pdeathsig: syscall.SIGKILL}
	return cmd
}
