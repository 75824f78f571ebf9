package volume

import (
	"fmt"
	"slices"
	"strings"
)

// Remedy is the way out of an error, as data. Given to [Errorf] as an argument, it
// reads as a plain instruction, such as `repair volume "db"`. A program finds it
// with [Remedies], and can put it in its own words with [Reword].
type Remedy struct {
	Action Action `json:"action"`
	// The other fields are set where the action needs them.
	Volume   string `json:"volume,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	Node     string `json:"node,omitempty"`
	Plugin   string `json:"plugin,omitempty"`
	Handle   string `json:"handle,omitempty"`
}

// Action is what a [Remedy] asks for. More actions may be added.
type Action string

// The actions on one volume. The remedy of DoDetach also has a Node, that of
// DoImport a Plugin and a Handle, and that of DoRestore a Snapshot to make the
// volume from.
const (
	DoCancel    Action = "cancel"
	DoDelete    Action = "delete"
	DoDetach    Action = "detach"
	DoForget    Action = "forget"
	DoImport    Action = "import"
	DoRepair    Action = "repair"
	DoRestore   Action = "restore"
	DoShow      Action = "show"
	DoUnprotect Action = "unprotect"
	DoUndelete  Action = "undelete"
	DoUpdate    Action = "update"
	DoWipe      Action = "wipe"
)

// The actions on a whole node. The remedy of DoDetachAll has a Node, and the others
// mean this one.
const (
	DoDetachAll     Action = "detach-all"
	DoDiscover      Action = "discover"
	DoDrain         Action = "drain"
	DoJoin          Action = "join"
	DoList          Action = "list"
	DoListPlugins   Action = "list-plugins"
	DoListSnapshots Action = "list-snapshots"
	DoRebuild       Action = "rebuild"
	DoRecover       Action = "recover"
	DoStartAgent    Action = "start-agent"
)

// The actions that repeat the failed request with one more option.
const (
	DoForce      Action = "force"
	DoNoValidate Action = "no-validate"
	DoTakeOver   Action = "take-over"
)

// On returns the remedy of taking the action on a volume.
func (a Action) On(volume string) Remedy { return Remedy{Action: a, Volume: volume} }

// Here returns the remedy of an action that needs no volume.
func (a Action) Here() Remedy { return Remedy{Action: a} }

var instructions = map[Action]string{
	DoDiscover:      "discover the backends' volumes",
	DoDrain:         "drain this node",
	DoJoin:          "join this root to the cluster",
	DoList:          "list the volumes",
	DoListPlugins:   "list the plugins",
	DoListSnapshots: "list the snapshots",
	DoRebuild:       "rebuild this node's state",
	DoRecover:       "run this node's recovery",
	DoStartAgent:    "start the agent",
	DoForce:         "ask again with force",
	DoNoValidate:    "ask again without validation",
	DoTakeOver:      "ask for a take-over",
}

// String returns the instruction in words that suit any program.
func (r Remedy) String() string {
	switch r.Action {
	case DoCancel:
		return fmt.Sprintf("cancel the unfinished work on volume %q", r.Volume)
	case DoDetach:
		return fmt.Sprintf("detach volume %q from node %q", r.Volume, r.Node)
	case DoDetachAll:
		return fmt.Sprintf("detach all volumes from node %q", r.Node)
	case DoImport:
		return fmt.Sprintf("import %q of plugin %s as volume %q", r.Handle, r.Plugin, r.Volume)
	case DoRestore:
		return fmt.Sprintf("restore snapshot %q as volume %q", r.Snapshot, r.Volume)
	}
	if text, ok := instructions[r.Action]; ok {
		return text
	}
	return fmt.Sprintf("%s volume %q", r.Action, r.Volume)
}

// Remedies returns the ways out that err and the errors under it name. An error
// of another package can name some with a method Remedies() []Remedy.
func Remedies(err error) (found []Remedy) {
	add := func(remedies []Remedy) {
		for _, remedy := range remedies {
			if !slices.Contains(found, remedy) {
				found = append(found, remedy)
			}
		}
	}
	if advising, ok := err.(interface{ Remedies() []Remedy }); ok {
		add(advising.Remedies())
	}
	switch wrapper := err.(type) { //nolint:errorlint // this walks the tree
	case interface{ Unwrap() error }:
		add(Remedies(wrapper.Unwrap()))
	case interface{ Unwrap() []error }:
		for _, inner := range wrapper.Unwrap() {
			add(Remedies(inner))
		}
	}
	return found
}

// Reword returns text, which is an error's message, with the instruction of each
// remedy replaced by what words returns for it.
func Reword(text string, remedies []Remedy, words func(Remedy) string) string {
	var pairs []string
	for _, remedy := range remedies {
		pairs = append(pairs, remedy.String(), words(remedy))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
