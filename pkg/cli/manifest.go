package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-volumes/berth/pkg/cli/internal/manifest"
	"github.com/berth-volumes/berth/pkg/manager"
)

// addManifestImport gives the import command its second form, -f FILE, which
// takes some of the first form's flags from req.
func addManifestImport(a *app, cmd *cobra.Command, req *manager.ImportRequest) {
	var paths []string
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, "import the Kubernetes manifests in `FILE`, or - for standard input (repeatable)")
	cmd.Long += `

With -f, and no NAME, import the PersistentVolumes and Secrets that kubectl printed,
and print its StorageClasses as configuration. Importing twice changes nothing.`
	cmd.Example += "\n  kubectl get pv,sc,secret -A -o yaml | berth import -f - --dry-run"

	checkOne, importOne := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) (err error) {
		if paths == nil {
			return checkOne(cmd, args)
		}
		if len(args) > 0 {
			return errors.New("-f takes no NAME: volumes are named after their claims, and each file needs its own -f")
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && !slices.Contains([]string{"filename", "plugin", "dry-run", "own", "format-if-blank"}, flag.Name) {
				err = fmt.Errorf("--%s has no use with -f: the manifests describe each volume", flag.Name)
			}
		})
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if paths == nil {
			return importOne(cmd, args)
		}
		return importManifests(cmd.Context(), a, paths, manifest.Options{
			Plugin: req.Plugin, DryRun: req.DryRun, Own: req.Own, FormatIfBlank: req.FormatIfBlank,
		})
	}
}

func importManifests(ctx context.Context, a *app, paths []string, options manifest.Options) error {
	var objects manifest.File
	for _, path := range paths {
		if err := readManifest(&objects, path); err != nil {
			return err
		}
	}
	file, err := a.settings.loadConfig()
	if err != nil {
		return err
	}
	options.Secrets = file.Secrets

	var report manifest.Report
	err = a.use(ctx, func(ctx context.Context, s service) (err error) {
		options.Manager = s
		report, err = objects.Import(ctx, options)
		return cmp.Or(err, ctx.Err())
	})
	if len(report.Items) == 0 {
		return err
	}
	return cmp.Or(printImport(a.out, report), err, report.Err())
}

func readManifest(into *manifest.File, path string) (err error) {
	file := os.Stdin
	if path == "-" {
		path = "standard input"
	} else if file, err = os.Open(path); err != nil {
		return err
	} else {
		defer file.Close()
	}
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return wrongCall("%s is a folder: give each file in it its own -f", path)
	}
	if err := into.Read(file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func printImport(out *console, report manifest.Report) error {
	items := table{{"KIND", "NAME", "RESULT", "DETAIL"}}
	for _, item := range report.Items {
		items.add(item.Kind, item.Name, string(item.Result), item.Detail)
		for _, warning := range item.Warnings {
			out.warn("warning: %s %s: %s", item.Kind, item.Name, warning)
		}
	}
	if err := out.print(report, items); err != nil || out.json || report.Config == "" {
		return err
	}
	fmt.Fprint(out.stdout, "\n# Merge this into the configuration file:\n")
	for line := range strings.Lines(report.Config) {
		fmt.Fprintln(out.stdout, escape(strings.TrimSuffix(line, "\n")))
	}
	return nil
}
