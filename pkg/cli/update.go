package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/secretref"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// changes are the flags of update.
type changes struct {
	given                           manager.ProvisionRequest
	context                         map[string]string
	clearMountOptions, clearSecrets bool
}

func (a *app) updateCommand() *cobra.Command {
	var c changes
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change the settings of a volume that is not in use",
		Long: `Change the settings of a volume that is not in use, from its next mount on. The mount
options given replace all that it had. Other secrets and other keys of the context stay.`,
		Example: `  berth update db --mount-option noatime --mount-option discard
  berth update share --context server=10.0.0.9 --secret stage=nas-login
  berth update db --clear mount-options`,
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			if reflect.ValueOf(c).IsZero() {
				return wrongCall("there is nothing to change: give --mount-option, --secret, --context, --access or --clear")
			}
			v, err := call(cmd.Context(), a, args[0], c.apply, args[0])
			switch {
			case err != nil:
				return err
			case v.Unchanged:
				return a.report(v, "%s already has those settings: nothing changed", v.Name)
			}
			return a.report(v, "updated %s; the change takes effect at its next mount", v.Name)
		},
	}
	flags := cmd.Flags()
	optionFlags(flags, &c.given, named("mount-option", "secret", "access"))
	pairsFlag(flags, &c.context, "context", "set `KEY=VALUE` in a CSI volume's context, or with KEY= remove the key (repeatable)")
	flags.Func("clear", "first drop all of `WHAT`: mount-options or secrets (repeatable)", func(text string) error {
		switch text {
		case "mount-options":
			c.clearMountOptions = true
		case "secrets":
			c.clearSecrets = true
		default:
			return fmt.Errorf("%.40q cannot be cleared: use mount-options or secrets", text)
		}
		return nil
	})
	return cmd
}

// apply reads the volume first, as a request replaces the whole of a setting.
func (c *changes) apply(s service, ctx context.Context, name string) (manager.Volume, error) {
	v, err := s.Get(ctx, manager.GetRequest{Volume: name})
	if err != nil {
		return v, err
	}
	req := manager.UpdateRequest{Volume: name, Access: c.given.Access}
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
