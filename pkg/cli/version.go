package cli

import (
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

type versionInfo struct {
	Version string   `json:"version"`
	Commit  string   `json:"commit"`
	Go      string   `json:"go"`
	Tags    string   `json:"tags"`
	Plugins []string `json:"plugins"`
}

// version reads what the go command stamped on the program.
func (s *settings) version() versionInfo {
	v := versionInfo{Version: "devel", Commit: "unknown", Go: runtime.Version()}
	for _, t := range s.types {
		v.Plugins = append(v.Plugins, t.config.Name)
	}
	build, ok := debug.ReadBuildInfo()
	if !ok {
		return v
	}
	if strings.HasPrefix(build.Main.Version, "v") {
		v.Version = build.Main.Version
	}
	for _, setting := range build.Settings {
		switch setting.Key {
		case "vcs.revision":
			v.Commit = setting.Value
		case "-tags":
			v.Tags = setting.Value
		}
	}
	return v
}

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version, the commit and the plugin types built in",
		Example: "  berth version -o json",
		Args:    operands,
		RunE: func(*cobra.Command, []string) error {
			v := a.settings.version()
			return a.out.print(v, table{
				{"Version:", v.Version}, {"Commit:", v.Commit}, {"Go:", v.Go},
				{"Build tags:", v.Tags}, {"Plugins:", strings.Join(v.Plugins, ", ")},
			})
		},
	}
}
