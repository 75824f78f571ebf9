package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// completionTimeout matters only if an agent or etcd hangs: a busy root answers at once.
const completionTimeout = 2 * time.Second

// addCompletionCommand adds cobra's, once root has its other commands.
func (a *app) addCompletionCommand(root *cobra.Command) {
	a.addCompletions(root)
	root.InitDefaultCompletionCmd()
	cmd, _, _ := root.Find([]string{"completion"})
	group(cmd).Example = "  source <(berth completion bash)"
}

// addCompletions gives flags of one name the same completion in every command.
func (a *app) addCompletions(cmd *cobra.Command) {
	words := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	for flag, complete := range map[string]cobra.CompletionFunc{
		"clone":         a.completeFrom(volumeNames),
		"volume":        a.completeFrom(volumeNames),
		"from-snapshot": a.completeFrom(snapshotNames),
		"snapshot":      a.completeFrom(snapshotNames),
		"to":            a.completeFrom(snapshotNames),
		"reclaim":       words("retain", "delete"),
		"workload":      a.completeFrom(workloadNames),
		"class":         a.completeClass,
		"plugin":        a.completePlugin,
		"output":        words("table", "json"),
		"fs":            words("ext4", "xfs", "btrfs"),
		"until":         words("reboot", "released"),
		"access": words(string(volume.SingleNodeWriter), string(volume.SingleNodeSingleWriter), string(volume.SingleNodeReaderOnly),
			string(volume.MultiNodeReaderOnly), string(volume.MultiNodeSingleWriter), string(volume.MultiNodeMultiWriter)),
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, complete) // fails for a flag that cmd lacks or inherits
	}
	for _, child := range cmd.Commands() {
		a.addCompletions(child)
	}
}

// completeVolume completes a command's first argument.
func (a *app) completeVolume(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return offer(nil, prefix)
	}
	return a.completeFrom(volumeNames)(cmd, args, prefix)
}

// completeFrom offers nothing rather than wait, or make a root.
func (a *app) completeFrom(list func(context.Context, service) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if entries, _ := os.ReadDir(a.root); len(entries) == 0 {
			return offer(nil, prefix)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		found := make(chan []string, 1)
		go func() {
			defer close(found)
			if s, err := a.connect(ctx); err == nil {
				names := list(ctx, s)
				_ = s.Close()
				found <- names
			}
		}()
		select {
		case names := <-found:
			return offer(names, prefix)
		case <-ctx.Done():
			return offer(nil, prefix)
		}
	}
}

func (a *app) completeClass(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if file, err := a.loadConfig(); err == nil {
		names = slices.Collect(maps.Keys(file.Classes))
	}
	return offer(names, prefix)
}

func (a *app) completePlugin(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if file, err := a.loadConfig(); err == nil {
		names = file.PluginNames()
	}
	return offer(names, prefix)
}

func offer(names []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func volumeNames(ctx context.Context, s service) (names []string) {
	list, _ := s.List(ctx, manager.ListRequest{})
	for _, v := range list.Volumes {
		names = append(names, v.Name)
	}
	return names
}

func snapshotNames(ctx context.Context, s service) (names []string) {
	list, _ := s.ListSnapshots(ctx, manager.ListSnapshotsRequest{})
	for _, snapshot := range list.Snapshots {
		names = append(names, snapshot.Name)
	}
	return names
}

func workloadNames(ctx context.Context, s service) (names []string) {
	list, _ := s.ListClaims(ctx, manager.ListClaimsRequest{})
	for _, claim := range list.Claims {
		names = append(names, claim.Workload)
	}
	return names
}
