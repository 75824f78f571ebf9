package cli

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// completionTimeout matters only if an agent or etcd hangs: a busy root answers at once.
const completionTimeout = 2 * time.Second

// addCompletions gives flags of one name the same completion in every command.
func addCompletions(s *settings, cmd *cobra.Command) {
	words := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	for flag, complete := range map[string]cobra.CompletionFunc{
		"clone":         completeFrom(s, volumeNames),
		"volume":        completeFrom(s, volumeNames),
		"from-snapshot": completeFrom(s, snapshotNames),
		"snapshot":      completeFrom(s, snapshotNames),
		"to":            completeFrom(s, snapshotNames),
		"reclaim":       words("retain", "delete"),
		"workload":      completeFrom(s, workloadNames),
		"class":         completeConfigured(s, classNames),
		"plugin":        completeConfigured(s, (*config.File).PluginNames),
		"output":        words("table", "json"),
		"fs":            words("ext4", "xfs", "btrfs"),
		"until":         words("reboot", "released"),
		"access": words(string(volume.SingleNodeWriter), string(volume.SingleNodeSingleWriter), string(volume.SingleNodeReaderOnly),
			string(volume.MultiNodeReaderOnly), string(volume.MultiNodeSingleWriter), string(volume.MultiNodeMultiWriter)),
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, complete) // fails for a flag that cmd lacks or inherits
	}
	for _, child := range cmd.Commands() {
		addCompletions(s, child)
	}
}

// completeVolume completes a command's first argument.
func completeVolume(s *settings) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return offer(nil, prefix)
		}
		return completeFrom(s, volumeNames)(cmd, args, prefix)
	}
}

// completeFrom offers nothing rather than wait, or make a root.
func completeFrom(s *settings, list func(context.Context, service) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if entries, _ := os.ReadDir(s.root); len(entries) == 0 {
			return offer(nil, prefix)
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		found := make(chan []string, 1)
		go func() {
			defer close(found)
			if svc, err := s.connect(ctx); err == nil {
				names := list(ctx, svc)
				_ = svc.Close()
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

// completeConfigured offers names from the configuration file.
func completeConfigured(s *settings, list func(*config.File) []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		file, err := s.loadConfig()
		if err != nil {
			return offer(nil, prefix)
		}
		return offer(list(file), prefix)
	}
}

func classNames(file *config.File) []string { return slices.Collect(maps.Keys(file.Classes)) }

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
