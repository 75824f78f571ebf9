package berthcmd

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Agent is a running "berth agent", which is killed when the test ends.
type Agent struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    string
	notify net.PacketConn
	ended  chan struct{}
}

// StartAgent starts an agent and waits until it is ready.
func (n *Node) StartAgent(flags ...string) *Agent {
	n.t.Helper()
	a := n.SpawnAgent(flags...)
	a.Await("READY=1")
	return a
}

// SpawnAgent starts an agent as systemd would, and does not wait.
func (n *Node) SpawnAgent(flags ...string) *Agent {
	n.t.Helper()
	log, err := os.CreateTemp(n.Dir, "agent-*.log")
	Check(n.t, err)
	defer log.Close()
	a := &Agent{t: n.t, log: log.Name(), ended: make(chan struct{})}
	a.notify, err = net.ListenPacket("unixgram", a.log+".notify")
	Check(n.t, err)
	a.cmd = n.command(context.Background(), append([]string{"agent"}, flags...))
	a.cmd.Env, a.cmd.Stderr = append(a.cmd.Env, "NOTIFY_SOCKET="+a.log+".notify"), log
	a.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Check(n.t, a.cmd.Start())
	go func() {
		_ = a.cmd.Wait() // Stop looks at the status
		close(a.ended)
		_ = a.notify.Close()
	}()
	n.t.Cleanup(func() {
		if a.Kill(); n.t.Failed() {
			n.t.Log("the agent's log:\n" + a.Log())
		}
	})
	return a
}

// Await returns the agent's next notification to systemd that starts with prefix.
func (a *Agent) Await(prefix string) string {
	a.t.Helper()
	_ = a.notify.SetReadDeadline(time.Now().Add(patience)) // if it is closed, the read says so
	for message := make([]byte, 4096); ; {
		n, _, err := a.notify.ReadFrom(message)
		if err != nil {
			a.t.Fatalf("the agent did not send %s: %v", prefix, err)
		}
		if text := string(message[:n]); strings.HasPrefix(text, prefix) {
			return text
		}
	}
}

// PID is the agent's process id.
func (a *Agent) PID() int { return a.cmd.Process.Pid }

// Log returns what the agent has written to standard error.
func (a *Agent) Log() string {
	a.t.Helper()
	text, err := os.ReadFile(a.log)
	Check(a.t, err)
	return string(text)
}

// AwaitLog waits until the log has the given text.
func (a *Agent) AwaitLog(text string) {
	a.t.Helper()
	testenv.Eventually(a.t, "the agent logs "+text, func() bool { return strings.Contains(a.Log(), text) })
}

// Reload sends SIGHUP, and returns the status that the agent then reports.
func (a *Agent) Reload() string {
	a.t.Helper()
	Check(a.t, a.cmd.Process.Signal(syscall.SIGHUP))
	return a.Await("STATUS=")
}

// Stop sends SIGTERM, on which the agent must exit with status 0.
func (a *Agent) Stop() {
	a.t.Helper()
	Check(a.t, a.cmd.Process.Signal(syscall.SIGTERM))
	select {
	case <-a.ended:
	case <-time.After(patience):
		a.t.Fatal("the agent did not stop")
	}
	if !a.cmd.ProcessState.Success() {
		a.t.Fatalf("the agent ended with %v", a.cmd.ProcessState)
	}
}

// Kill sends SIGKILL and waits for the end.
func (a *Agent) Kill() {
	_ = a.cmd.Process.Kill() // it may have ended
	<-a.ended
}

// Request sends one HTTP request to a socket, and returns the reply's status and body.
func Request(t testing.TB, socket, method, path, body string) (int, string) {
	t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	request, err := http.NewRequest(method, "http://berth"+path, strings.NewReader(body))
	Check(t, err)
	reply, err := client.Do(request)
	Check(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	Check(t, err)
	return reply.StatusCode, string(text)
}
