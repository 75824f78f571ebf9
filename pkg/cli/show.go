package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

func (a *app) listCommand() *cobra.Command {
	var req manager.ListRequest
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List volumes",
		Example: `  berth ls
  berth ls --plugin ceph -o json`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := call(cmd.Context(), a, "", service.List, req)
			if err != nil {
				return err
			}
			var names table
			t := table{{"NAME", "PLUGIN", "SIZE", "FS", "STATE", "NODES", "WORKLOADS"}}
			for _, v := range res.Volumes {
				names.add(v.Name)
				t.add(v.Name, v.Plugin, sizeCell(v.Size), fsCell(v), string(v.State),
					setCell(v.Nodes, func(h manager.Hold) string { return h.Node }),
					setCell(v.Claims, func(c manager.Claim) string { return c.Workload }))
			}
			if quiet {
				t = names
			}
			return a.print(res.Volumes, t)
		},
	}
	cmd.Flags().StringVar(&req.Plugin, "plugin", "", "list only the volumes of `PLUGIN`")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only names")
	return cmd
}

func (a *app) showCommand() *cobra.Command {
	var quick bool
	cmd := &cobra.Command{
		Use:               "show NAME",
		Aliases:           []string{"inspect"},
		Short:             "Show a volume's state, usage, health, claims and holders",
		Example:           "  berth show db",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := call(cmd.Context(), a, "", service.Get, manager.GetRequest{Volume: args[0], Stats: !quick, CheckBackend: !quick})
			if err != nil {
				return err
			}
			return a.print(v, describe(v, a.clock.Now())...)
		},
	}
	cmd.Flags().BoolVar(&quick, "quick", false, "show only the record: ask neither the mount nor the backend")
	return cmd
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
	field("Size", sizeCell(v.Size))
	field("Growing to", sizeCell(v.PendingSize))
	field("Filesystem", fsCell(v))
	field("Access", string(v.Access))
	field("Owned", map[bool]string{true: "yes", false: "no"}[v.Owned])
	field("Parameters", pairsCell(v.Parameters))
	field("Context", pairsCell(v.Context))
	field("Topology", setCell(v.Topology, func(t volume.Topology) string { return "{" + pairsCell(t) + "}" }))
	field("Made from", cmp.Or(v.FromSnapshot, v.Clone))
	field("Created", timeCell(v.Created))
	field("Local to", v.LocalTo)
	field("Nodes", setCell(v.Nodes, func(h manager.Hold) string { return fmt.Sprintf("%s (epoch %d)", h.Node, h.Epoch) }))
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
		if op.Error == lastError {
			lastError = ""
		}
	}
	field("Last error", lastError)
	return t
}

func describeOperation(op manager.Operation) (field, value string) {
	value = strings.TrimSuffix(op.Name+": "+op.Error, ": ")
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
	options := []string{"rw"}
	if c.ReadOnly {
		options[0] = "ro"
	}
	add := func(set bool, format string, args ...any) {
		if set {
			options = append(options, fmt.Sprintf(format, args...))
		}
	}
	add(c.SubPath != "", "sub-path=%s", c.SubPath)
	add(c.Until != manager.UntilReleased, "until=%s", c.Until)
	add(c.PID != 0, "pid=%d", c.PID)
	add(len(c.Labels) > 0, "labels={%s}", pairsCell(c.Labels))
	add(c.Releasing, "releasing")
	return strings.Join(options, ",")
}
