// Package csistate is what the processes of the CSI test driver share with each
// other and with the test: one file, changed under a lock.
package csistate

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// State is one storage backend.
type State struct {
	Options   Options
	Volumes   map[string]*Volume   // by id
	Snapshots map[string]*Snapshot // by id
	// Nodes lists the node ids that have run.
	Nodes  []string
	Faults []Fault
	// Heals counts the times that the faults were cleared.
	Heals int
	// Secrets holds the secret that came with the last call of each method.
	Secrets map[string]map[string]string
	// Published is the volume context of the last NodePublishVolume.
	Published map[string]string
	// Violations describes each call that broke the specification.
	Violations []string
	// PublishedTwice describes each time that two nodes had a single-node volume.
	PublishedTwice []string
}

// Options say what kind of driver it is. The zero value can do nearly everything.
type Options struct {
	// NoAttach and NoStage drop controller publish and node staging.
	NoAttach, NoStage bool
	// NoController leaves only the node service advertised.
	NoController bool
	// Without names further capabilities to drop, such as "LIST_VOLUMES".
	Without []string
	// OddCapabilities adds capability numbers that the specification does not have.
	OddCapabilities bool
	// AnyContext takes calls that lack the volume's context.
	AnyContext bool
	// NotReady is what Probe says.
	NotReady bool
	// OfflineExpansion grows only volumes that no node has.
	OfflineExpansion bool
	// NodeExpansion leaves all growth to the node service.
	NodeExpansion bool
	// MaxSize, if set, caps volumes without a word, as a faulty driver might.
	MaxSize int64
	// Answer, if set, is the volume that CreateVolume returns in place of a new one.
	Answer string
	// Directories makes each volume a directory of the host's own filesystem.
	Directories bool
	// WantsTarget expects the caller to make the target path.
	WantsTarget bool
	// PathRoot, if set, is the only tree that the driver can see.
	PathRoot string
	// Secret, if set, must come with every call that can carry one.
	Secret map[string]string
	// Zone, if set, is the topology of the nodes and of new volumes.
	Zone       string
	MaxVolumes int64
	// PageSize, if set, caps the pages of a listing.
	PageSize int
	// Trusting publishes to a second node when asked to, as many drivers do, so
	// that only the caller keeps a volume to one node.
	Trusting bool
	Quirks
}

// Volume is a volume and its uses.
type Volume struct {
	Name       string
	Size       int64
	Parameters map[string]string
	Zone       string
	// Source is the id of the volume or snapshot that it was copied from.
	Source string
	// CopyCalls is how many more calls will find the copy unfinished.
	CopyCalls int
	Uses      map[string]*Use // by node id
}

// Use is what one node has of a volume.
type Use struct {
	Attached, ReadOnly bool
	// Mode is its access mode, and Exclusive says that this allows one node.
	Mode      string
	Exclusive bool
	// Fenced says that the volume was taken away without the node's cleanup.
	Fenced bool
	// Staging and Target are paths.
	Staging, Target string
	// Rungs is what the caller has been told of attach, stage and publish.
	Rungs [3]Rung
}

// Active reports whether the driver has given the node the volume in any way.
func (u *Use) Active() bool { return u.Attached || !u.Fenced && (u.Staging != "" || u.Target != "") }

// Rung is the caller's view of one pair of opposite calls.
type Rung struct {
	Phase Phase
	// Request is a digest of the call that raised it.
	Request string
}

// Phase is where a [Rung] stands. Rising and Falling follow a call that got no OK.
type Phase string

// The phases.
const (
	Down    Phase = ""
	Rising  Phase = "rising"
	Up      Phase = "up"
	Falling Phase = "falling"
)

// Snapshot is a copy of a volume.
type Snapshot struct {
	Source     string
	Size       int64
	Parameters map[string]string
}

// Update runs change on the state in dir, and saves it unless change fails.
func Update(dir string, change func(*State) error) error {
	file, err := os.OpenFile(filepath.Join(dir, "state.json"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	state := State{Volumes: map[string]*Volume{}, Snapshots: map[string]*Snapshot{}, Secrets: map[string]map[string]string{}}
	if err := json.NewDecoder(file).Decode(&state); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := change(&state); err != nil {
		return err
	}
	text, err := json.Marshal(state)
	if err != nil {
		return err
	}
	// One write in place survives a kill, as a reader stops after the first value.
	if _, err := file.WriteAt(text, 0); err != nil {
		return err
	}
	return file.Truncate(int64(len(text)))
}

// DataDir is the directory under dir that holds the volumes and snapshots.
func DataDir(dir string) string { return filepath.Join(dir, "data") }

// CallLog is the file under dir that gets each call's method name as a line.
func CallLog(dir string) string { return filepath.Join(dir, "calls.log") }
