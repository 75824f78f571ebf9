// Package csi serves a manager's volumes as a CSI driver, for Kubernetes and Nomad.
//
// The driver stores nothing of its own. Staging a volume and publishing it are both
// claims, which end with the boot, and a volume's CSI id is made from its
// [manager.Volume.ID].
package csi

import (
	"cmp"
	"context"
	"errors"
	"sync"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Config is the argument of [New].
type Config struct {
	// Name is the driver's name, "berth" by default.
	Name string
	// Version is the program's.
	Version string
}

// New returns a server with the Identity, Controller and Node services. The caller
// serves it on a socket that only root can use, and keeps [manager.Manager.Run] going.
func New(m *manager.Manager, config Config) *grpc.Server {
	d := &driver{m: m, name: cmp.Or(config.Name, "berth"), version: cmp.Or(config.Version, "unknown")}
	d.clustered = sync.OnceValue(func() bool {
		o, _ := d.offer(context.Background()) // it fails only for a plugin's name
		return o.Clustered
	})
	// Workers keep their stacks, which a new goroutine would grow anew for each call.
	server := grpc.NewServer(grpc.UnaryInterceptor(intercept), grpc.NumStreamWorkers(4))
	pb.RegisterIdentityServer(server, identity{driver: d})
	pb.RegisterControllerServer(server, controller{driver: d})
	pb.RegisterNodeServer(server, &node{driver: d})
	return server
}

type driver struct {
	m             *manager.Manager
	name, version string
	clustered     func() bool
}

// intercept hands the request's secrets to the manager, and gives errors their codes.
func intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	ctx = manager.WithCaller(ctx, "csi", "")
	if r, ok := request.(interface{ GetSecrets() map[string]string }); ok {
		ctx = manager.WithSecret(ctx, r.GetSecrets())
	}
	reply, err := handle(ctx, request)
	for _, row := range usualCodes {
		if errors.Is(err, row.class) {
			return nil, withCode(err, row.class, row.code)
		}
	}
	if _, coded := status.FromError(err); coded {
		return reply, err
	}
	return nil, status.Error(codes.Internal, advice.Text(err))
}

// usualCodes has the narrower classes first.
var usualCodes = []struct {
	class error
	code  codes.Code
}{
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{volume.ErrNoSpace, codes.ResourceExhausted},
	{volume.ErrInProgress, codes.Aborted},
	{volume.ErrUnavailable, codes.Unavailable},
	{volume.ErrInvalid, codes.InvalidArgument},
	{volume.ErrNotFound, codes.NotFound},
	{volume.ErrInUse, codes.FailedPrecondition},
	{volume.ErrConflict, codes.FailedPrecondition},
	{volume.ErrNeedsRepair, codes.FailedPrecondition},
	{volume.ErrUnsupported, codes.FailedPrecondition},
}

// withCode gives an error of the class the code that one call has for it.
func withCode(err, class error, code codes.Code) error {
	if err != nil && errors.Is(err, class) {
		return status.Error(code, advice.Text(err))
	}
	return err
}

func invalid(format string, args ...any) error {
	return volume.Errorf(volume.ErrInvalid, format, args...)
}

// require refuses a request whose field is empty.
func require(field, value string) error {
	if value == "" {
		return invalid("%s is required", field)
	}
	return nil
}
