package cinder

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// cloud is one project, as seen with one set of credentials.
type cloud struct {
	*openstack.Client
	dir         string
	waitTimeout time.Duration
}

// cloud returns the client for the first secret named, or for the plugin's own
// credentials.
func (p *Plugin) cloud(secrets ...string) *cloud {
	secret := cmp.Or(cmp.Or(secrets...), p.config.Secret)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clouds[secret] == nil {
		p.clouds[secret] = &cloud{dir: p.host.Dir, waitTimeout: p.config.WaitTimeout, Client: openstack.NewClient(openstack.Config{
			Credentials: func(ctx context.Context) (openstack.Credentials, error) { return p.credentials(ctx, secret) },
			Timeout:     p.config.RequestTimeout,
			Observe:     p.host.Observe,
		})}
	}
	return p.clouds[secret]
}

// attachingCloud returns the client that attaches and detaches v.
func (p *Plugin) attachingCloud(v volume.Volume) *cloud {
	return p.cloud(v.Secrets.Attach, v.Secrets.Provision)
}

func (p *Plugin) credentials(ctx context.Context, secret string) (_ openstack.Credentials, err error) {
	source := openstack.Source{Cloud: p.config.Cloud, File: p.config.CloudsFile, Region: p.config.Region, CACert: p.config.CACert}
	if secret != "" {
		if source.Secret, err = p.host.Secrets(ctx, secret); err != nil {
			// Not wrapped: a missing secret must not read as a missing volume.
			return openstack.Credentials{}, volume.Errorf(volume.ErrInvalid, "cannot read the OpenStack credentials: %s", err.Error())
		}
	}
	return source.Load()
}

// failure explains why Cinder failed to do something to a volume or a snapshot.
func (c *cloud) failure(ctx context.Context, what, id string) error {
	var messages []openstack.Message
	// Cinder may write the message just after the status.
	_ = poll(ctx, 2*time.Second, "Cinder's reason", func() (_ bool, err error) {
		messages, err = c.Messages(ctx, id)
		return len(messages) > 0, err
	})
	if len(messages) == 0 {
		return volume.Errorf(volume.ErrUnavailable, "Cinder failed to %s and gives no reason: ask the operator of the cloud about %s", what, id)
	}
	const noBackend = "_003"
	class := volume.ErrUnavailable
	if strings.HasSuffix(messages[0].Event, noBackend) {
		class = volume.ErrNoSpace
	}
	return volume.Errorf(class, "Cinder failed to %s: %s", what, strings.TrimSuffix(strings.Join(strings.Fields(messages[0].Text), " "), "."))
}
