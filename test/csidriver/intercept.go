package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"syscall"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

// intercept puts each call through the rules, the faults and its handler.
func (d *driver) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	method, request := path.Base(info.FullMethod), req.(proto.Message)
	if id := volumeOf(request); id != "" {
		admitted, callersFault := d.flights.enter(ctx, id)
		if !admitted {
			if callersFault {
				_ = d.update(func() { d.violate(method, "volume %s has a call in flight", id) })
			}
			return nil, status.Error(codes.Aborted, "an operation is pending for the volume")
		}
		defer d.flights.leave(id)
	}
	if err := ctx.Err(); err != nil { // its successor may have been here already
		return nil, status.FromContextError(err).Err()
	}
	var (
		fault  csistate.Fault
		heals  int
		step   step
		reply  any
		failed error
	)
	if err := d.update(func() {
		if failed = d.admit(method, request); failed == nil {
			step = d.begin(method, request)
			fault, heals = d.TakeFault(method), d.Heals
		}
		failed = cmp.Or(failed, d.logCall(method))
	}); err != nil || failed != nil {
		return nil, cmp.Or(err, failed)
	}
	injected := status.Errorf(cmp.Or(fault.Code, codes.Internal), "injected fault in\n%v", request)
	switch fault.Action {
	case csistate.FailBefore:
		return nil, injected
	case csistate.DieBefore:
		die()
	case csistate.Hang:
		if err := d.hang(ctx, heals); err != nil {
			return nil, err
		}
	case csistate.Pretend:
		return &emptypb.Empty{}, d.update(func() { d.finish(step, nil) })
	}
	if err := d.update(func() {
		reply, failed = handler(ctx, req)
		switch fault.Action {
		case csistate.DieMidway:
			die()
		case "", csistate.Hang:
			d.finish(step, failed)
		}
		d.noteDoubles(volumeOf(request))
	}); err != nil {
		return nil, err
	}
	switch fault.Action {
	case csistate.FailAfter:
		return nil, injected
	case csistate.DieAfter:
		die()
	case csistate.DropReply:
		_ = callerOf(ctx).Close()
	}
	return reply, failed
}

// admit refuses a call that is malformed, unadvertised or without the secret.
func (d *driver) admit(method string, request proto.Message) error {
	if !d.offers(method) {
		d.violate(method, "the driver does not advertise it")
		return status.Error(codes.Unimplemented, "not advertised")
	}
	if problem := cmp.Or(missingField(method, request), oversize(request.ProtoReflect())); problem != "" {
		d.violate(method, "%s", problem)
		return status.Error(codes.InvalidArgument, problem)
	}
	if r, ok := request.(interface{ GetSecrets() map[string]string }); ok {
		if d.Options.Secret != nil && !maps.Equal(r.GetSecrets(), d.Options.Secret) {
			return status.Errorf(codes.Unauthenticated, "wrong secret %v", r.GetSecrets())
		}
		if len(r.GetSecrets()) > 0 {
			d.Secrets[method] = r.GetSecrets()
		}
	}
	return nil
}

func (d *driver) logCall(method string) error {
	log, err := os.OpenFile(csistate.CallLog(d.dir), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	_, err = fmt.Fprintln(log, method)
	return err
}

func (d *driver) hang(ctx context.Context, heals int) error {
	for healed := false; !healed; {
		time.Sleep(10 * time.Millisecond)
		if err := d.update(func() { healed = d.Heals != heals }); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return status.FromContextError(err).Err()
		}
	}
	return nil
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	time.Sleep(time.Hour)
}

// volumeOf returns the id of the volume that a request concerns, if any.
func volumeOf(request proto.Message) string {
	switch r := request.(type) {
	case *pb.CreateVolumeRequest:
		return idFor("vol", r.GetName())
	case *pb.CreateSnapshotRequest:
		return r.GetSourceVolumeId()
	case interface{ GetVolumeId() string }:
		return r.GetVolumeId()
	}
	return ""
}
