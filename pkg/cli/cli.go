// Package cli is the berth command line, as one function. A program that has
// its own plugin beside Berth's needs no more than this:
//
//	func main() {
//		cli.Main(
//			cli.Type("loop", loop.New),
//			cli.Type("mine", mine.New),
//		)
//	}
package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"strings"

	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/cli/internal/gate"
	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/volume"
)

// PluginType is a kind of plugin that the configuration file may name, or a [Layer].
type PluginType struct {
	config config.Type
	build  func(config.Plugin) volume.Plugin
	layer  func(*config.File) volume.Layer
}

// Type names a kind of plugin. C is a struct: its yaml tags are the plugin's
// keys in the configuration file, and its string field Name, tagged
// `yaml:"-"`, gets the configured name. Type panics if C has no such field.
func Type[C any, P volume.Plugin](name string, newPlugin func(C) P) PluginType {
	keys := reflect.TypeFor[C]()
	if field, ok := keys.FieldByName("Name"); !ok || field.Type.Kind() != reflect.String {
		panic(fmt.Sprintf("cli.Type: %v needs a string field Name", keys))
	}
	return PluginType{
		config: config.Type{Name: name, Settings: keys},
		build: func(plugin config.Plugin) volume.Plugin {
			c := plugin.Settings.(C)
			reflect.ValueOf(&c).Elem().FieldByName("Name").SetString(plugin.Name)
			return newPlugin(c)
		},
	}
}

// Main runs the command that [os.Args] name, and exits: with status 0, with 2
// for a wrong call, and otherwise with 1. The first type needs no configuration
// file: it is always there, under its own name and with zero settings.
//
// Call Main first thing, for "berth run" starts the program a second time.
func Main(first PluginType, others ...PluginType) {
	gate.Serve()
	os.Exit(execute(append([]PluginType{first}, others...), os.Args[1:], os.Stdout, os.Stderr))
}

// exitStatus ends a command that has said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// wrongCall is an error in the arguments.
func wrongCall(format string, args ...any) error {
	return volume.Errorf(volume.ErrInvalid, format, args...)
}

// notTheCall wraps an error that is no fault of the arguments, whatever its class.
type notTheCall struct{ error }

func (e notTheCall) Unwrap() error { return e.error }

func execute(types []PluginType, args []string, stdout, stderr io.Writer) int {
	a := &app{settings: &settings{}, out: &console{stdout: stdout, stderr: stderr, clock: clock.RealClock{}}, clock: clock.RealClock{}}
	for _, t := range types {
		if t.layer != nil {
			a.settings.layers = append(a.settings.layers, t)
		} else {
			a.settings.types = append(a.settings.types, t)
		}
	}
	root := rootCommand(a)
	root.SetArgs(append([]string{}, args...)) // for nil, cobra reads os.Args
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if !a.parsed {
		a.out.warn("%v (see '%s --help')", err, cmd.CommandPath())
		return 2
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 && !strings.Contains(err.Error(), "as root") {
		a.out.warn("%s: run berth as root", advice.Text(err))
	} else {
		a.out.warn("%s", advice.Text(err))
	}
	if _, other := errors.AsType[notTheCall](err); errors.Is(err, volume.ErrInvalid) && !other {
		return 2
	}
	return 1
}
