package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

func listCommand(a *app) *cobra.Command {
	var req manager.ListRequest
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List volumes",
		Example: `  berth ls
  berth ls --label app=shop --usage
  berth ls --plugin ceph -o json`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := call(cmd.Context(), a, "", service.List, req)
			if err != nil {
				return err
			}
			t := volumesTable(res.Volumes, req)
			if quiet {
				t = nil
				for _, v := range res.Volumes {
					t.add(v.Name)
				}
			}
			return a.out.print(res.Volumes, t)
		},
	}
	cmd.Flags().StringVar(&req.Plugin, "plugin", "", "list only the volumes of `PLUGIN`")
	pairsFlag(cmd.Flags(), &req.Labels, "label", "list only the volumes with `KEY=VALUE` (repeatable)")
	cmd.Flags().BoolVar(&req.Stats, "usage", false, "add how full each volume is that is mounted on this node")
	cmd.Flags().BoolVar(&req.Deleted, "deleted", false, "list the deleted volumes that are still kept")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only names")
	return cmd
}

func volumesTable(volumes []manager.Volume, req manager.ListRequest) table {
	if req.Deleted {
		t := table{{"NAME", "WAS", "PLUGIN", "SIZE", "KEPT UNTIL"}}
		for _, v := range volumes {
			t.add(v.Name, v.DeletedName, v.Plugin, sizeCell(v.Size), timeCell(v.KeptUntil))
		}
		return t
	}
	t := table{{"NAME", "PLUGIN", "SIZE", "FS", "STATE", "NODES", "WORKLOADS"}}
	if req.Stats {
		t[0] = append(t[0], "USED", "FREE", "USE%")
	}
	for _, v := range volumes {
		row := []string{v.Name, v.Plugin, sizeCell(v.Size), fsCell(v), string(v.State),
			setCell(v.Nodes, func(h manager.Hold) string { return h.Node + when(h.Silent, "(silent)") }),
			setCell(v.Claims, func(c manager.Claim) string { return c.Workload })}
		if req.Stats {
			row = append(row, usageCells(v)...)
		}
		t.add(row...)
	}
	return t
}

// usageCells counts as df does: the share is of what a workload can use, rounded up.
func usageCells(v manager.Volume) []string {
	if v.Stats == nil || v.Block || v.Stats.Bytes.Used+v.Stats.Bytes.Available <= 0 {
		return make([]string, 3)
	}
	u := v.Stats.Bytes
	return []string{bytesize.Format(u.Used), bytesize.Format(u.Available), fmt.Sprint(math.Ceil(100*float64(u.Used)/float64(u.Used+u.Available)), "%")}
}

// when returns the text, or none.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func showCommand(a *app) *cobra.Command {
	var quick bool
	cmd := &cobra.Command{
		Use:               "show NAME",
		Aliases:           []string{"inspect"},
		Short:             "Show a volume's settings, state, usage, health, claims and holders",
		Example:           "  berth show db",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := call(cmd.Context(), a, "", getWithSnapshots, manager.GetRequest{Volume: args[0], Stats: !quick, CheckBackend: !quick})
			if err != nil {
				return err
			}
			return a.out.print(v, describe(v, a.clock.Now())...)
		},
	}
	cmd.Flags().BoolVar(&quick, "quick", false, "show only the record: ask neither the mount nor the backend")
	return cmd
}

// getWithSnapshots adds the work on a volume's snapshots, unless the agent is too old to tell of it.
func getWithSnapshots(s service, ctx context.Context, req manager.GetRequest) (manager.Volume, error) {
	fuller := req
	fuller.Snapshots = true
	if v, err := s.Get(ctx, fuller); !errors.Is(err, volume.ErrUnsupported) {
		return v, err
	}
	return s.Get(ctx, req)
}

func fsCell(v manager.Volume) string {
	if v.Block {
		return "block"
	}
	return v.FS
}

// describe returns a volume's fields, and its claims and holders if it has any.
func describe(v manager.Volume, now time.Time) []table {
	tables := []table{fieldsTable(v, now)}
	if len(v.Claims) > 0 {
		t := table{{"WORKLOAD", "CLAIM", "NODE", "OPTIONS", "PATH"}}
		for _, c := range v.Claims {
			t.add(c.Workload, c.Name, c.Node, claimOptions(c), c.Path)
		}
		tables = append(tables, t)
	}
	if len(v.Holders) > 0 {
		t := table{{"HELD BY", "COMMAND", "HOW", "PATH"}}
		for _, h := range v.Holders {
			how := "open"
			if h.Mount {
				how = "mounted"
			}
			t.add(strconv.Itoa(h.PID), h.Command, how, h.Path)
		}
		tables = append(tables, t)
	}
	return tables
}

func fieldsTable(v manager.Volume, now time.Time) (t table) {
	field := func(name, value string) {
		if value != "" {
			t.add(name+":", value)
		}
	}
	field("Name", v.Name)
	field("State", string(v.State))
	field("Plugin", v.Plugin)
	field("Class", v.Class)
	field("Handle", v.Handle)
	field("Size", strings.TrimSpace(sizeCell(v.Size)+when(v.SizeNotEnforced, " (not enforced)")))
	field("Growing to", sizeCell(v.PendingSize))
	field("Filesystem", fsCell(v))
	field("Access", string(v.Access))
	field("Owned", map[bool]string{true: "yes", false: "no"}[v.Owned])
	field("Scratch", when(v.Scratch, "destroyed after its last claim"))
	field("Ephemeral", when(v.Ephemeral, "its contents last only while it is mounted"))
	field("Was", v.DeletedName)
	field("Kept until", timeCell(v.KeptUntil))
	field("Mount options", when(v.MountOptionCount > 0, fmt.Sprint(v.MountOptionCount, ", which Berth never prints")))
	asked := manager.ProvisionRequest{Options: manager.Options{
		Spec:    volume.Spec{Parameters: v.Parameters, MkfsOptions: v.MkfsOptions, Secrets: v.Secrets, Layer: v.Layer},
		SubPath: v.SubPath, Owner: v.Owner, Mode: v.Mode, Labels: v.Labels, Policy: v.Policy,
	}}
	for _, option := range options.All {
		separator := ","
		if option.Kind == options.Words {
			separator = " "
		}
		field(title(option.Key), strings.Join(option.Values(asked), separator))
	}
	field("Context", pairsCell(v.Context))
	field("Topology", setCell(v.Topology, func(t volume.Topology) string { return "{" + pairsCell(t) + "}" }))
	field("Made from", cmp.Or(v.FromSnapshot, v.Clone))
	field("Created", timeCell(v.Created))
	field("Local to", v.LocalTo)
	field("Nodes", setCell(v.Nodes, func(h manager.Hold) string {
		return fmt.Sprintf("%s (epoch %d%s)", h.Node, h.Epoch, when(h.Silent, ", silent"))
	}))
	field("Device", v.Device)
	field("Global path", v.GlobalPath)
	if s := v.Stats; s != nil {
		field("Health", strings.TrimSuffix(string(s.Health)+": "+s.Detail, ": "))
		if !v.Block {
			field("Used", usageCell(s.Bytes, bytesize.Format))
			field("Inodes", usageCell(s.Inodes, func(n int64) string { return strconv.FormatInt(n, 10) }))
		}
	}
	if v.Step != nil {
		field("Step", fmt.Sprintf("%s, for %v", describeStep(*v.Step), now.Sub(v.Step.Since).Round(time.Second)))
	}
	lastError := v.LastError
	for _, op := range v.Operations {
		field(describeOperation(op))
		if op.LastError == lastError {
			lastError = ""
		}
	}
	field("Last error", lastError)
	return t
}

// title turns a class's key, such as keepDeleted, into "Keep deleted".
func title(key string) string {
	var words strings.Builder
	for i, r := range key {
		switch {
		case i == 0:
			r = unicode.ToUpper(r)
		case r == '.':
			r = ' '
		case unicode.IsUpper(r):
			words.WriteByte(' ')
			r = unicode.ToLower(r)
		}
		words.WriteRune(r)
	}
	return words.String()
}

func describeOperation(op manager.Operation) (field, value string) {
	value = strings.TrimSuffix(op.Name+when(op.Snapshot != "", " "+op.Snapshot)+": "+op.LastError, ": ")
	if op.Stalled {
		return "Stalled", value
	}
	return "Unfinished", value
}

func usageCell(u volume.Usage, format func(int64) string) string {
	if u.Total == 0 {
		return ""
	}
	return fmt.Sprintf("%s of %s, %s free", format(u.Used), format(u.Total), format(u.Available))
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

func claimOptions(c manager.Claim) string {
	words := []string{"rw"}
	if c.ReadOnly {
		words[0] = "ro"
	}
	add := func(set bool, format string, args ...any) {
		if set {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	add(c.NoExec, "noexec")
	add(c.NoSuid, "nosuid")
	add(c.NoDev, "nodev")
	add(c.SubPath != "", "sub-path=%s", c.SubPath)
	add(c.Until != manager.UntilReleased, "until=%s", c.Until)
	add(c.PID != 0, "pid=%d", c.PID)
	add(len(c.Labels) > 0, "labels={%s}", pairsCell(c.Labels))
	add(c.Releasing, "releasing")
	return strings.Join(words, ",")
}
