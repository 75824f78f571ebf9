// Package advice words the library's remedies as commands of the berth program,
// for the front doors whose users have that program at hand.
package advice

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

var commands = map[volume.Action]string{
	volume.DoList:          "ls",
	volume.DoListPlugins:   "plugins",
	volume.DoListSnapshots: "snapshot ls",
	volume.DoJoin:          "cluster join",
	volume.DoRebuild:       "recover --rebuild",
}

// Command returns a remedy as an instruction for the command line.
func Command(r volume.Remedy) string {
	command := strings.TrimSpace(string(r.Action) + " " + r.Volume)
	switch r.Action {
	case volume.DoForce, volume.DoNoValidate, volume.DoTakeOver:
		return "use --" + string(r.Action)
	case volume.DoStartAgent:
		return "start `berth agent`"
	case volume.DoWipe:
		command += " --yes"
	case volume.DoDetach:
		command += " --node " + r.Node
	case volume.DoDetachAll:
		command = "detach --all --node " + r.Node
	case volume.DoUnprotect:
		command = "update " + r.Volume + " --protect=false"
	case volume.DoImport:
		command += " --plugin " + r.Plugin + " --handle " + Quote(r.Handle)
	case volume.DoRestore:
		command = "create " + r.Volume + " --from-snapshot " + r.Snapshot
	default:
		if known, ok := commands[r.Action]; ok {
			command = known
		}
	}
	return fmt.Sprintf("run `berth %s`", command)
}

// Text returns an error's text with its remedies as commands.
func Text(err error) string { return Reword(err.Error(), volume.Remedies(err)...) }

// Reword returns a text with the given remedies as commands.
func Reword(text string, remedies ...volume.Remedy) string {
	return volume.Reword(text, remedies, Command)
}

// About is [Reword] for a text about one volume that came without its remedies.
// It looks only for those whose words cannot be mistaken for other prose.
func About(name, text string) string {
	return Reword(text, volume.DoCancel.On(name), volume.DoRepair.On(name), volume.DoForget.On(name), volume.DoRecover.Here(), volume.DoRebuild.Here())
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9._/:@=,-]+$`)

// Quote makes text safe in a command that a person may paste into a shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
