package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

func createCommand(a *app) *cobra.Command {
	var req manager.ProvisionRequest
	var file string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a volume",
		Long:  "Make a volume. It is formatted at its first mount. The same request again succeeds,\nand changes nothing: a clone or a restored snapshot is not copied again.",
		Example: `  berth create db --size 1Gi
  berth create logs --class fast --fs xfs
  berth create db-copy --clone db
  berth create db --from-file db.img`,
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			var v manager.Volume
			var err error
			if req.Name = args[0]; file != "" {
				v, err = createFromFile(cmd.Context(), a, req, file)
			} else {
				v, err = call(cmd.Context(), a, req.Name, service.Provision, req)
			}
			warnOfKeptPolicy(a.out, cmd, req.Policy, v)
			switch source := cmp.Or(req.Clone, req.FromSnapshot); {
			case err != nil:
				return err
			case v.Existed && source != "":
				return a.out.report(v, "%s %s: nothing was copied from %s", summary(v), alreadyExists(v.Created), source)
			case v.Existed:
				return a.out.report(v, "%s %s", summary(v), alreadyExists(v.Created))
			}
			return a.out.report(v, "created %s", summary(v))
		},
	}
	optionFlags(cmd.Flags(), &req, func(options.Option) bool { return true })
	cmd.Flags().StringVar(&file, "from-file", "", "start with the contents of the raw disk image `FILE`, or of standard input for -")
	return cmd
}

// warnOfKeptPolicy names each flag that turned off what the volume's class turns on.
func warnOfKeptPolicy(out *console, cmd *cobra.Command, asked manager.Policy, v manager.Volume) {
	for _, option := range options.All {
		if option.Policy && cmd.Flags().Changed(option.Name) && policyValue(option, asked) == "" && policyValue(option, v.Policy) != "" {
			out.warn("warning: a new volume keeps its class's %s: to turn that off, give --%s to `berth update %s`", option.Key, option.Name, v.Name)
		}
	}
}

// policyValue is empty for a part of a policy that is off.
func policyValue(option options.Option, policy manager.Policy) string {
	return optional(option.Values(manager.ProvisionRequest{Options: manager.Options{Policy: policy}}))
}

func importCommand(a *app) *cobra.Command {
	var req manager.ImportRequest
	cmd := &cobra.Command{
		Use:   "import NAME --handle HANDLE",
		Short: "Adopt a volume that a backend already has",
		Long: `Check that a backend has a volume, and adopt it. Berth never formats it without
--format-if-blank, and never deletes it without --own.`,
		Example: `  berth import old --plugin loop --handle ./disk.img
  berth import db --plugin ceph --handle rbd/db --own`,
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Name = args[0]; req.Handle == "" {
				return wrongCall("--handle is required: 'berth discover' lists the handles that backends have")
			}
			v, err := call(cmd.Context(), a, req.Name, service.Import, req)
			warnOfKeptPolicy(a.out, cmd, req.Policy, v)
			switch {
			case err != nil:
				return err
			case v.Existed:
				return a.out.report(v, "%s %s", summary(v), alreadyExists(v.Created))
			case req.DryRun:
				return a.out.report(v, "would import %s", summary(v))
			}
			return a.out.report(v, "imported %s", summary(v))
		},
	}
	flags := cmd.Flags()
	parsedFlag(flags, &req.Handle, resolveHandle, "handle", "the backend's `HANDLE`: an image file, POOL/IMAGE, a Cinder id or a CSI volume id")
	var given manager.ProvisionRequest
	optionFlags(flags, &given, func(option options.Option) bool { return !option.NewOnly })
	cmd.PreRun = func(*cobra.Command, []string) { options.CopyToImport(&req, given) }
	flags.Lookup("size").Usage = "`SIZE` to record, if the backend does not tell it"
	pairsFlag(flags, &req.Context, "context", "`KEY=VALUE` of a CSI volume's context (repeatable)")
	flags.Func("topology", "a place that can reach it, as `KEY=VALUE,...`, if the backend does not tell (repeatable)", func(text string) error {
		place, err := parseTopology(text)
		req.Topology = append(req.Topology, place)
		return err
	})
	flags.BoolVar(&req.NoValidate, "no-validate", false, "accept it although the backend does not confirm that it suits these options")
	flags.BoolVar(&req.FormatIfBlank, "format-if-blank", false, "format it at the first mount, if it proves to be all zeros")
	flags.BoolVar(&req.Own, "own", false, "let 'berth delete' destroy it")
	flags.BoolVar(&req.DryRun, "dry-run", false, "check everything and record nothing")
	addManifestImport(a, cmd, &req)
	return cmd
}

func parseTopology(text string) (volume.Topology, error) {
	var place map[string]string
	for pair := range strings.SplitSeq(text, ",") {
		if err := addPair(&place, pair); err != nil {
			return nil, err
		}
	}
	return place, nil
}

// importLine returns the command that makes the request.
func importLine(req manager.ImportRequest) string {
	words := append([]string{"berth", "import", req.Name, "--handle", req.Handle},
		options.Flags(manager.ProvisionRequest{Class: req.Class, Plugin: req.Plugin, Size: req.Size, Options: req.Options})...)
	add := func(set bool, flag ...string) {
		if set {
			words = append(words, flag...)
		}
	}
	for _, pair := range options.FormatPairs(req.Context) {
		add(true, "--context", pair)
	}
	for _, place := range req.Topology {
		add(len(place) > 0, "--topology", pairsCell(place))
	}
	add(req.NoValidate, "--no-validate")
	add(req.FormatIfBlank, "--format-if-blank")
	add(req.Own, "--own")
	for i, word := range words {
		words[i] = advice.Quote(word)
	}
	return strings.Join(words, " ")
}

// resolveHandle makes a handle absolute if it is evidently a path. Others that
// look like one, such as POOL/IMAGE, stay as they are.
func resolveHandle(handle string) (string, error) {
	info, err := os.Stat(handle)
	isFile := err == nil && info.Mode().IsRegular()
	if !filepath.IsAbs(handle) && (isFile || strings.HasPrefix(handle, "./") || strings.HasPrefix(handle, "../")) {
		return filepath.Abs(handle)
	}
	return handle, nil
}

func expandCommand(a *app) *cobra.Command {
	var req manager.ExpandRequest
	cmd := &cobra.Command{
		Use:               "expand NAME --size SIZE",
		Short:             "Grow a volume and its filesystem",
		Example:           "  berth expand db --size 2Gi",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			v, err := call(cmd.Context(), a, req.Volume, service.Expand, req)
			switch {
			case err != nil:
				return err
			case v.Unchanged:
				return a.out.report(v, "%s is already that large: nothing changed", summary(v))
			}
			return a.out.report(v, "expanded %s", summary(v))
		},
	}
	parsedFlag(cmd.Flags(), &req.Size, bytesize.Parse, "size", "the new `SIZE`, such as 2Gi")
	require(cmd, "size")
	return cmd
}

// summary is "db (1Gi, plugin loop)".
func summary(v manager.Volume) string {
	if v.Size == 0 {
		return v.Name + " (plugin " + v.Plugin + ")"
	}
	return v.Name + " (" + sizeCell(v.Size) + ", plugin " + v.Plugin + ")"
}

// alreadyExists is what a repeated request says of the thing that the first one made.
func alreadyExists(since time.Time) string {
	if since.IsZero() {
		return "already exists"
	}
	return "already exists, since " + timeCell(since)
}
