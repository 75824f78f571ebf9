package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func eventsCommand(a *app) *cobra.Command {
	var req manager.EventsRequest
	cmd := &cobra.Command{
		Use:               "events [NAME]",
		Short:             "Show who did what on this node, and the result",
		Long:              "Show what was done on this node, oldest first: when, to which volume, through which\ndoor and by whom. A deleted volume's events stay.",
		Example:           "  berth events db\n  berth events --follow",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Volume = optional(args); req.Follow {
				return a.bounded(cmd.Context(), func(ctx context.Context) error { return followEvents(ctx, a, req) })
			}
			events, t := []manager.Event{}, table{{"TIME", "VOLUME", "ACTION", "DOOR", "CALLER", "RESULT"}}
			err := a.use(cmd.Context(), func(ctx context.Context, s service) error {
				for event, err := range s.Events(ctx, req) {
					if err != nil {
						return err
					}
					events, t = append(events, event), append(t, eventCells(event))
				}
				return ctx.Err()
			})
			if err != nil {
				return err
			}
			return a.out.print(events, t)
		},
	}
	cmd.Flags().BoolVarP(&req.Follow, "follow", "f", false, "go on with new events, a line each; needs an agent")
	return cmd
}

// followEvents needs an agent: nothing else could happen while this process had the root.
func followEvents(ctx context.Context, a *app, req manager.EventsRequest) error {
	agent, err := a.settings.dialAgent(ctx)
	if err != nil {
		return fmt.Errorf("--follow needs an agent: %w", err)
	}
	defer agent.Close()
	for event, err := range agent.Events(ctx, req) {
		if err == nil && a.out.json {
			err = a.out.writeJSON(event, "")
		} else if err == nil {
			err = a.out.print(nil, table{eventCells(event)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func eventCells(e manager.Event) []string {
	return []string{timeCell(e.Time), e.Volume, strings.TrimSpace(e.Action + " " + e.Detail), e.Door, e.Caller, cmp.Or(e.Error, "ok")}
}
