//go:build backends && ceph

package secrets

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// watched is a node whose every output is searched for secrets.
type watched struct {
	*berthcmd.Node
	t       *testing.T
	secrets []string
	// option is the value of a mount option, which only the state may hold.
	option string
}

// watchCommandLines puts a recorder in front of every program on the PATH.
func (w *watched) watchCommandLines() {
	recorder := w.Write("recorder", fmt.Sprintf("#!/bin/sh\n{ echo \"$0 $*\"; export -p; } >>%q\nPATH=%q exec \"${0##*/}\" \"$@\"\n",
		w.Dir+"/commands", os.Getenv("PATH")))
	berthcmd.Check(w.t, os.Chmod(recorder, 0o700))
	berthcmd.Check(w.t, os.Mkdir(w.Dir+"/bin", 0o700))
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		programs, _ := os.ReadDir(dir) // a PATH may name folders that are absent
		for _, program := range programs {
			_ = os.Symlink(recorder, w.Dir+"/bin/"+program.Name()) // or name a program twice
		}
	}
	w.Env = append(w.Env, "PATH="+w.Dir+"/bin")
}

func (w *watched) search(where, text string, more ...string) {
	w.t.Helper()
	for _, secret := range slices.Concat(w.secrets, more) {
		for _, form := range []string{secret, base64.StdEncoding.EncodeToString([]byte(secret))} {
			if at := strings.Index(text, form[:min(len(form), 20)]); at >= 0 {
				w.t.Errorf("%s has a secret: %q", where, text[max(0, at-200):min(len(text), at+100)])
			}
		}
	}
}

// berth runs a command, which must succeed or fail as told, and returns its output.
func (w *watched) berth(succeeds bool, args ...string) string {
	w.t.Helper()
	result := w.Try(append([]string{"--debug"}, args...)...)
	w.search("the output of berth "+args[0], result.Stdout+result.Stderr, w.option)
	if (result.Status == 0) != succeeds {
		w.t.Fatalf("berth %q gave %+v", args, result)
	}
	return strings.TrimSpace(result.Stdout)
}

var dockerError = regexp.MustCompile(`"Err": ?"[^"]`)

// request is berth for an HTTP request.
func (w *watched) request(succeeds bool, socket, method, path, body string) string {
	w.t.Helper()
	status, reply := berthcmd.Request(w.t, socket, method, path, body)
	w.search("the reply to "+path, reply, w.option)
	if (status == http.StatusOK && !dockerError.MatchString(reply)) != succeeds {
		w.t.Fatalf("%s %s gave %d %s", method, path, status, reply)
	}
	return reply
}

// searchProcesses looks at this node's running processes, and returns how many
// of them serve rbd images.
func (w *watched) searchProcesses() (servers int) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	own, _ := os.Readlink("/proc/self/ns/mnt")
	for _, process := range processes {
		if namespace, _ := os.Readlink(process + "/ns/mnt"); namespace != own {
			continue
		}
		command, _ := os.ReadFile(process + "/cmdline") // it may have ended
		if name, _, _ := strings.Cut(string(command), "\x00"); name == w.Program || strings.HasPrefix(name, "berth-") {
			environment, _ := os.ReadFile(process + "/environ")
			w.search("the process "+name, string(command)+string(environment))
			servers += strings.Count(name, "rbd-server")
		}
	}
	return servers
}

// searchRoot reads every file that Berth keeps, but not what volumes hold.
func (w *watched) searchRoot() {
	mounts := testenv.Mounts(w.t, w.Root)
	var names []string
	berthcmd.Check(w.t, filepath.WalkDir(w.Root, func(path string, entry fs.DirEntry, err error) error {
		w.search("a path", path)
		switch mounted := slices.Contains(mounts, path); {
		case mounted && entry.IsDir():
			return fs.SkipDir
		case err != nil || mounted || !entry.Type().IsRegular():
			return err
		}
		text, err := os.ReadFile(path)
		w.search(path, string(text))
		names = append(names, entry.Name())
		return err
	}))
	if !slices.Contains(names, "state.db") {
		w.t.Errorf("searched only %v", names)
	}
}
