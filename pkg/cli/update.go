package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// changes are the flags of update.
type changes struct {
	given                                                        manager.ProvisionRequest
	context                                                      map[string]string
	clearMountOptions, clearSecrets, clearSubPath, clearSchedule bool
	protect                                                      *bool
	// policy has the flags that were given for the other parts of the policy.
	policy []*optionFlag
}

func updateCommand(a *app) *cobra.Command {
	var c changes
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a volume's settings",
		Long: `Change a volume's settings. Labels and the policy count at once, and the others from its
next mount on. The mount options given replace all that it had. Other secrets, labels and
keys of the context stay.`,
		Example: `  berth update db --mount-option noatime --mount-option discard
  berth update share --context server=10.0.0.9 --secret stage=nas-login
  berth update db --protect --label tier=gold --snapshot-every 1h --snapshot-keep 24
  berth update db --clear mount-options`,
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if flag.Name == "protect" {
					c.protect = new(c.given.Protect)
				} else if given, ok := flag.Value.(*optionFlag); ok && given.option.Policy {
					c.policy = append(c.policy, given)
				}
			})
			if reflect.ValueOf(c).IsZero() {
				return wrongCall("there is nothing to change: 'berth update --help' lists the settings")
			}
			v, err := call(cmd.Context(), a, args[0], c.apply, args[0])
			switch {
			case err != nil:
				return err
			case v.Unchanged:
				return a.out.report(v, "%s already has those settings: nothing changed", v.Name)
			case c.countAtOnce():
				return a.out.report(v, "updated %s; the change has taken effect", v.Name)
			}
			return a.out.report(v, "updated %s; the change takes effect at its next mount", v.Name)
		},
	}
	flags := cmd.Flags()
	optionFlags(flags, &c.given, named("label", "sub-path", "owner", "mode", "mount-option", "secret", "access", "encrypt"))
	optionFlags(flags, &c.given, func(option options.Option) bool { return option.Policy })
	flags.Lookup("label").Usage = "set the label `KEY=VALUE`, or with KEY= remove it (repeatable)"
	pairsFlag(flags, &c.context, "context", "set `KEY=VALUE` in a CSI volume's context, or with KEY= remove the key (repeatable)")
	flags.Func("clear", "first drop all of `WHAT`: mount-options, secrets, sub-path or snapshot-schedule (repeatable)", func(text string) error {
		switch text {
		case "mount-options":
			c.clearMountOptions = true
		case "secrets":
			c.clearSecrets = true
		case "sub-path":
			c.clearSubPath = true
		case "snapshot-schedule":
			c.clearSchedule = true
		default:
			return fmt.Errorf("%.40q cannot be cleared: use mount-options, secrets, sub-path or snapshot-schedule", text)
		}
		return nil
	})
	return cmd
}

// countAtOnce reports whether only labels, the policy and the key change.
func (c *changes) countAtOnce() bool {
	rest := *c
	rest.given.Labels, rest.given.Policy, rest.protect, rest.policy, rest.clearSchedule = nil, manager.Policy{}, nil, nil, false
	rest.given.Layer = volume.LayerSpec{}
	return reflect.ValueOf(rest).IsZero()
}

// newPolicy returns the policy with the flags' changes, or nil if there are none.
func (c *changes) newPolicy(old manager.Policy) *manager.Policy {
	if c.policy == nil && !c.clearSchedule {
		return nil
	}
	now := manager.ProvisionRequest{Options: manager.Options{Policy: old}}
	if c.clearSchedule {
		now.SnapshotEvery, now.SnapshotKeep = 0, 0
	}
	for _, flag := range c.policy {
		_ = flag.option.SetArgument(&now, flag.text) // it has been read once
	}
	return &now.Policy
}

// apply reads the volume first, as a request replaces the whole of a setting.
func (c *changes) apply(s service, ctx context.Context, name string) (manager.Volume, error) {
	v, err := s.Get(ctx, manager.GetRequest{Volume: name})
	if err != nil {
		return v, err
	}
	req := manager.UpdateRequest{Volume: name, Access: c.given.Access, Owner: c.given.Owner, Mode: c.given.Mode, Labels: c.given.Labels, Policy: c.newPolicy(v.Policy), Protect: c.protect, Layer: c.given.Layer}
	if c.clearSubPath || c.given.SubPath != "" {
		req.SubPath = &c.given.SubPath
	}
	if c.clearMountOptions || c.given.MountOptions != nil {
		req.MountOptions = new(append([]string{}, c.given.MountOptions...)) // nil would travel as null, which changes nothing
	}
	if c.clearSecrets {
		req.Secrets = &c.given.Secrets
	} else if c.given.Secrets != (volume.SecretRefs{}) {
		req.Secrets = &v.Secrets
		given := secretref.ByPurpose(&c.given.Secrets)
		for purpose, ref := range secretref.ByPurpose(req.Secrets) {
			*ref = cmp.Or(*given[purpose], *ref)
		}
	}
	if c.context != nil {
		req.Context = map[string]string{}
		maps.Copy(req.Context, v.Context)
		for key, value := range c.context {
			if req.Context[key] = value; value == "" {
				delete(req.Context, key)
			}
		}
		if len(req.Context) == 0 && len(v.Context) > 0 {
			return v, errors.New("a context cannot be emptied: keep a key, or forget the volume and import it without one")
		}
	}
	return s.Update(ctx, req)
}
