package compat

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) `)
	flagLine    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)( \S)?`)
)

func TestCommandLine(t *testing.T) { wantListing(t, "commands.txt", listCommand(t, nil)) }

// listCommand reads the help of a command and of those below it.
func listCommand(t *testing.T, words []string) []string {
	help, err := exec.Command(testenv.Binary(t), append(slices.Clip(words), "--help")...).Output()
	check(t, err)
	name := strings.Join(append([]string{"berth"}, words...), " ")
	lines := []string{name}
	_, sections, _ := strings.Cut(string(help), "Usage:")
	for _, section := range strings.Split(sections, "\n\n")[1:] {
		switch title, body, _ := strings.Cut(section, ":\n"); title {
		case "Examples", "Global Flags":
		case "Aliases":
			for _, alias := range strings.Split(strings.TrimSpace(body), ", ")[1:] {
				lines = append(lines, name+", also "+alias)
			}
		case "Flags":
			for _, match := range flagLine.FindAllStringSubmatch(body, -1) {
				if match[2] != "" {
					match[1] += " VALUE"
				}
				if match[1] != "-h, --help" {
					lines = append(lines, name+" "+match[1])
				}
			}
		default:
			for _, match := range commandLine.FindAllStringSubmatch(body, -1) {
				if match[1] != "berth" {
					lines = append(lines, listCommand(t, append(slices.Clip(words), match[1]))...)
				}
			}
		}
	}
	return lines
}
