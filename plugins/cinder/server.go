package cinder

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/guest"
)

const sysfs guest.Sysfs = "/sys"

// failureMemory keeps Info cheap on a node that cannot tell which server it is.
const failureMemory = 5 * time.Second

// serverNode is this node as an OpenStack server.
type serverNode struct {
	*Plugin

	idMu     sync.Mutex
	serverID string
	failure  error
	failedAt time.Time
}

func (n *serverNode) id(ctx context.Context) (string, error) {
	n.idMu.Lock()
	id, failure, failedAt := n.serverID, n.failure, n.failedAt
	n.idMu.Unlock()
	if id != "" || time.Since(failedAt) < failureMemory {
		return id, failure
	}
	id, err := n.discoverID(ctx)
	if ctx.Err() == nil {
		n.idMu.Lock()
		n.serverID, n.failure, n.failedAt = id, err, time.Now()
		n.idMu.Unlock()
	}
	return id, err
}

func (n *serverNode) discoverID(ctx context.Context) (string, error) {
	if id, err := uuid.Parse(n.config.ServerID); err == nil {
		return id.String(), nil
	}
	id, driveErr := sysfs.IDFromDrive(n.config.ConfigDrive)
	if driveErr == nil {
		return id, nil
	}
	id, err := guest.IDFromService(ctx, n.config.MetadataURL)
	if err != nil {
		return "", volume.Errorf(volume.ErrUnavailable,
			"cannot tell which OpenStack server this is (config drive: %w; metadata service: %w): set serverId", driveErr, err)
	}
	return id, nil
}

func (n *serverNode) checkServer(ctx context.Context, c *cloud, server string) error {
	err := c.CheckServer(ctx, server)
	if errors.Is(err, volume.ErrNotFound) {
		return volume.Errorf(volume.ErrInvalid, "Nova has no server %s in this project and region: check serverId and the credentials", server)
	}
	return err
}

func (n *serverNode) checkHealth(ctx context.Context) error {
	server, err := n.id(ctx)
	if err != nil {
		return err
	}
	return n.checkServer(ctx, n.cloud(), server)
}

func (n *serverNode) checks(ctx context.Context) []volume.Check {
	server, err := n.id(ctx)
	return []volume.Check{check("OpenStack server", server, err)}
}
