// Command csivolumetest runs the conformance suite of package volumetest against
// a CSI driver that is already running:
//
//	go run -exec sudo ./test/csivolumetest -endpoint unix:///run/csi/nas.sock
//
// It mounts in the caller's mount namespace, which the driver has to share.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/util/bytesize"
	"github.com/berth-volumes/berth/util/secretdir"
)

func main() {
	var plugin csi.Config
	suite := volumetest.Config{New: func() volume.Plugin { return csi.New(plugin) }}
	suite.Options.Parameters, suite.SnapshotParameters = map[string]string{}, map[string]string{}

	flags := flag.NewFlagSet("csivolumetest", flag.ExitOnError)
	flags.StringVar(&plugin.Endpoint, "endpoint", "", "the driver's `address`, such as unix:///run/csi/nas.sock")
	flags.StringVar(&plugin.ControllerEndpoint, "controller-endpoint", "", "the controller service's `address`, if it has another")
	flags.BoolVar(&plugin.NodeOnly, "node-only", false, "ignore the controller service; needs -handle")
	flags.BoolVar(&plugin.CreateTarget, "create-target", false, "make the target path before publishing")
	flags.StringVar(&plugin.PathRoot, "path-root", "", "`directory` for the staging and target paths")
	flags.StringVar(&plugin.DriverPathRoot, "driver-path-root", "", "the driver's `name` for the path root")
	flags.StringVar(&plugin.Secret, "secret", "", "`name` of the secret for every call")
	secrets := flags.String("secrets", "/etc/berth/secrets", "`directory` of secrets")
	flags.StringVar(&suite.Options.FS, "fs", "", "filesystem `type`")
	flags.BoolVar(&suite.NoFreeze, "no-freeze", false, "only flush before a snapshot, for a driver that freezes the filesystem itself")
	flags.StringVar(&suite.Handle, "handle", "", "`id` of an empty volume to overwrite, if the driver cannot create one")
	flags.StringVar(&suite.Dir, "dir", "", "`directory` for scratch files and mount points")
	cases := flags.String("run", "", "`pattern` of the cases to run")
	flags.Func("size", "`size` of each volume (default 320Mi)", func(text string) (err error) {
		suite.Size, err = bytesize.Parse(text)
		return err
	})
	flags.Func("param", "a class parameter, as `key=value`; may be repeated", pairInto(suite.Options.Parameters))
	flags.Func("snapshot-param", "a snapshot parameter, as `key=value`; may be repeated", pairInto(suite.SnapshotParameters))
	flags.Func("access", "access `mode` of each volume, such as RWX", func(text string) (err error) {
		suite.Options.Access, err = volume.ParseAccessMode(text)
		return err
	})
	_ = flags.Parse(os.Args[1:]) // it exits on an error
	if plugin.Endpoint == "" || flags.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "csivolumetest: give -endpoint, and only flags; -help lists them")
		os.Exit(2)
	}
	suite.Secrets = func(_ context.Context, ref string) (volume.Secret, error) { return secretdir.Dir(*secrets).Get(ref) }

	_ = os.Setenv("CI", "true") // a run without root fails, where it would be skipped
	os.Args = []string{os.Args[0], "-test.v", "-test.run=/" + *cases}
	testing.Main(regexp.MatchString, []testing.InternalTest{{Name: "volumetest", F: func(t *testing.T) { volumetest.Run(t, suite) }}}, nil, nil)
}

// pairInto returns a flag's parser that adds KEY=VALUE to pairs.
func pairInto(pairs map[string]string) func(string) error {
	return func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("give key=value")
		}
		pairs[key] = value
		return nil
	}
}
