package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// change is [call] for work whose result is the volume that it has changed.
func (m *Manager) change(ctx context.Context, operation, name, detail string, work func(context.Context) (ops.Result, error)) (Volume, error) {
	out, warnings, err := call(ctx, m, operation, name, detail, func(ctx context.Context) (Volume, error) {
		result, err := work(ctx)
		if err != nil {
			return Volume{}, err
		}
		f, err := m.view.gather(ctx, cmp.Or(result.Volume.Name, name), &result.Volume, false)
		out := m.view.render(f)
		out.Existed, out.Unchanged = result.Existed, result.Unchanged
		return out, err
	})
	out.Warnings = warnings
	return out, err
}

// Provision makes a volume, empty or as a copy of a snapshot, a volume or an image.
// The same request again succeeds with [Volume.Existed] set, and another one for the
// same name is [volume.ErrConflict]. What a failed call made is deleted, at once or
// later; but a copy that the backend has accepted goes on after the caller has left.
func (m *Manager) Provision(ctx context.Context, request ProvisionRequest) (Volume, error) {
	return m.change(ctx, "Provision", request.Name, request.FromSnapshot+request.Clone, func(ctx context.Context) (ops.Result, error) {
		if request.FromImage != nil {
			return m.ops.CreateFrom(ctx, request.Name, request.toOps(), request.FromImage)
		}
		return m.ops.Create(ctx, request.Name, request.toOps())
	})
}

func (r *ProvisionRequest) toOps() ops.CreateRequest {
	return ops.CreateRequest{Adopt: r.Adopt, CheckBackend: r.CheckBackend, Request: record.Request{
		Class: r.Class, Plugin: r.Plugin, Size: r.Size, Spec: r.Spec, Defaults: r.defaults(), Labels: r.Labels, Policy: record.Policy(r.Policy), FromSnapshot: r.FromSnapshot, Clone: r.Clone,
	}}
}

// Import validates an existing backend volume and gives it a name. The same
// request again succeeds. Unless the request allows it, the volume is never
// formatted and never deleted.
func (m *Manager) Import(ctx context.Context, request ImportRequest) (Volume, error) {
	return m.change(ctx, "Import", request.Name, request.Handle, func(ctx context.Context) (ops.Result, error) {
		return ladder.With(ctx, m.ladder, request.Name, func(ctx context.Context, v *ladder.Volume) (ops.Result, error) {
			return ops.Import(ctx, v, request.toOps(false))
		})
	})
}

func (r *ImportRequest) toOps(inline bool) ops.ImportRequest {
	return ops.ImportRequest{
		Request: record.Request{Class: r.Class, Plugin: r.Plugin, Spec: r.Spec, Defaults: r.defaults(), Labels: r.Labels, Policy: record.Policy(r.Policy), Handle: r.Handle, Own: r.Own, FormatIfBlank: r.FormatIfBlank},
		Known:   volume.Volume{Size: r.Size, Context: r.Context, Topology: r.Topology}, Inline: inline, DryRun: r.DryRun, NoValidate: r.NoValidate,
	}
}

// Update changes a volume's settings. Labels and the policy take effect at once. If
// the volume is in use, the others take effect once its claims have been released,
// which [Volume.Warnings] says, and the access mode cannot be changed.
func (m *Manager) Update(ctx context.Context, request UpdateRequest) (Volume, error) {
	return m.change(ctx, "Update", request.Volume, request.describe(), func(ctx context.Context) (ops.Result, error) {
		rekeyed, err := m.ops.Rekey(ctx, request.Volume, request.Layer, request.OnlyIfUnused)
		if err != nil {
			return rekeyed, err
		}
		result, err := m.ops.Update(ctx, request.Volume, request.OnlyIfUnused, func(s *ops.Settings) {
			s.Access, s.Owner, s.Mode = cmp.Or(request.Access, s.Access), cmp.Or(request.Owner, s.Owner), cmp.Or(request.Mode, s.Mode)
			s.MountOptions, s.Secrets = *cmp.Or(request.MountOptions, (*[]string)(&s.MountOptions)), *cmp.Or(request.Secrets, &s.Secrets)
			s.SubPath, s.Policy = *cmp.Or(request.SubPath, &s.SubPath), *cmp.Or((*record.Policy)(request.Policy), &s.Policy)
			s.Policy.Protect, s.Labels = *cmp.Or(request.Protect, &s.Policy.Protect), backend.Merged(s.Labels, request.Labels)
			maps.DeleteFunc(s.Labels, func(key, value string) bool { _, given := request.Labels[key]; return given && value == "" })
			if request.Context != nil {
				s.Context = maps.Clone(request.Context)
			}
		})
		result.Unchanged = result.Unchanged && rekeyed.Unchanged
		return result, err
	})
}

// describe names the settings that the request gives, with no value that may be a secret.
func (r UpdateRequest) describe() string {
	var names []string
	for field, value := range reflect.ValueOf(r).Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case value.IsZero(), name == "volume", name == "only_if_unused":
		case name == "protect":
			names = append(names, fmt.Sprint("protect=", *r.Protect))
		default:
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// Expand grows a volume, in use or not, and never shrinks one. It succeeds only
// once the device and the filesystem have the size. Growth that has begun is
// finished by a repeat, by Recover or by Run, unless it is cancelled. If another
// node holds the volume, that node's agent does the work and Expand waits for it.
func (m *Manager) Expand(ctx context.Context, request ExpandRequest) (Volume, error) {
	return m.change(ctx, "Expand", request.Volume, fmt.Sprint("to ", request.Size, " bytes"), func(ctx context.Context) (ops.Result, error) {
		return m.ops.Expand(ctx, request.Volume, request.Size)
	})
}

// Wipe erases all contents of a volume that has no claims, whether or not Berth
// owns it. The next mount formats it.
func (m *Manager) Wipe(ctx context.Context, request WipeRequest) (Volume, error) {
	return m.change(ctx, "Wipe", request.Volume, "", func(ctx context.Context) (ops.Result, error) { return m.ops.Wipe(ctx, request.Volume) })
}

// Repair checks a volume's filesystem and fixes what it safely can. The volume
// must not be mounted; claims that wait to be restored are mounted afterwards.
func (m *Manager) Repair(ctx context.Context, request RepairRequest) (RepairResult, error) {
	result, _, err := call(ctx, m, "Repair", request.Volume, "", func(ctx context.Context) (ops.Result, error) { return m.ops.Repair(ctx, request.Volume) })
	return RepairResult{Report: result.Report, Unchecked: result.Unchanged}, err
}

// Detach takes a volume from a node. Another node is fenced first, and cleans up
// when it next recovers; this node releases its claims. A node that does not
// hold the volume is a success.
func (m *Manager) Detach(ctx context.Context, request DetachRequest) (Volume, error) {
	return m.change(ctx, "Detach", request.Volume, "from node "+request.Node, func(ctx context.Context) (ops.Result, error) {
		return ladder.With(ctx, m.ladder, request.Volume, func(ctx context.Context, v *ladder.Volume) (ops.Result, error) {
			return ops.Result{}, v.Detach(ctx, request.Node, request.Force)
		})
	})
}

// Delete destroys a volume that Berth owns and that no node holds. An unknown
// name is a success. A volume that the backend refuses to delete stays usable. If the
// backend cannot be reached it may be left in [StateDeleting], which a repeat,
// Recover or Run finishes, and Cancel calls off.
//
// The volume's [Policy] can refuse the call, put off the destruction, or keep the volume.
func (m *Manager) Delete(ctx context.Context, request DeleteRequest) (DeleteResult, error) {
	return deleted(call(ctx, m, "Delete", request.Volume, "", func(ctx context.Context) (ops.Result, error) {
		return m.ops.Delete(ctx, request.Volume, ops.DeleteRequest{ID: request.ID, OnlyIfOurs: request.OnlyIfOurs, Reclaim: request.Reclaim})
	}))
}

func deleted(result ops.Result, _ []string, err error) (DeleteResult, error) {
	if err != nil {
		return DeleteResult{}, err
	}
	kept := cmp.Or(result.Volume.Deleted, &record.Deleted{})
	return DeleteResult{Existed: result.Existed, Kept: result.Kept, Handle: result.Handle, Retained: result.Retained, KeptUntil: kept.Until}, nil
}

// Forget drops the record of a volume that no node holds, and leaves the
// backend volume as it is. An unknown name is a success.
func (m *Manager) Forget(ctx context.Context, request ForgetRequest) (ForgetResult, error) {
	result, _, err := call(ctx, m, "Forget", request.Volume, "", func(ctx context.Context) (ops.Forgotten, error) {
		return m.ops.Forget(ctx, request.Volume, request.Force, request.OnlyIfOurs)
	})
	out := ForgetResult{Existed: result.Existed, Abandoned: result.Abandoned}
	if v := result.Volume; v != nil && v.Handle != "" {
		out.Handle, out.MountOptionCount = v.Handle, len(v.MountOptions)
		out.Import = &ImportRequest{
			Name: v.Name, Plugin: v.Plugin, Handle: v.Handle, Size: v.Size, Context: v.Context, Topology: v.Topology, Own: v.Owned, FormatIfBlank: v.Contents == record.Blank && (!v.Block || v.Layered()),
			Options: Options{Spec: volume.Spec{Block: v.Block, FS: v.FS, Access: v.Access, Secrets: v.Secrets, Parameters: v.Parameters, MkfsOptions: v.MkfsOptions, Layer: v.Layer}, SubPath: v.Defaults.SubPath, Owner: v.Defaults.Owner, Mode: v.Defaults.Mode, Labels: v.Labels, Policy: Policy(v.Policy)},
		}
	}
	return out, err
}

// Cancel gives up the unfinished operations on a volume and its snapshots, and
// interrupts one that is running here. With none, it succeeds and changes nothing.
func (m *Manager) Cancel(ctx context.Context, request CancelRequest) (CancelResult, error) {
	result, _, err := call(ctx, m, "Cancel", request.Volume, "", func(ctx context.Context) (ops.Cancelled, error) { return m.ops.Cancel(ctx, request.Volume) })
	if err != nil {
		return CancelResult{}, err
	}
	out := CancelResult{Cancelled: operationViews(result.Work, false), Left: strings.Join(result.Left, "; ")}
	if v, err := m.Get(ctx, GetRequest{Volume: request.Volume}); err == nil {
		out.Volume = &v
	}
	return out, nil
}

// CreateSnapshot takes a snapshot and waits until it can be restored. A mounted
// filesystem is frozen until the snapshot is cut. The same request again succeeds
// with [Snapshot.Existed] set, and takes no new one.
func (m *Manager) CreateSnapshot(ctx context.Context, request CreateSnapshotRequest) (Snapshot, error) {
	result, _, err := call(ctx, m, "CreateSnapshot", request.Volume, request.Name, func(ctx context.Context) (ops.Result, error) {
		return m.ops.CreateSnapshot(ctx, ops.SnapshotRequest{Volume: request.Volume, Name: request.Name, Parameters: request.Parameters, NoFreeze: request.NoFreeze})
	})
	if err != nil {
		return Snapshot{}, err
	}
	out := snapshotView(&result.Snapshot)
	out.Existed = result.Existed
	return out, nil
}

// DeleteSnapshot destroys a snapshot. An unknown name is a success.
func (m *Manager) DeleteSnapshot(ctx context.Context, request DeleteSnapshotRequest) (DeleteResult, error) {
	s, err := m.store.Catalog.Snapshot(ctx, request.Name)
	if request.Forget && errors.Is(err, record.ErrDamaged) {
		return DeleteResult{Existed: true, Kept: true}, m.store.Catalog.Save(ctx, "snapshot-deleted", "", kv.Delete(record.Snapshots+request.Name))
	} else if s == nil || err != nil || request.ID != "" && request.ID != s.Tags.Token {
		return DeleteResult{}, err
	}
	return deleted(call(ctx, m, "DeleteSnapshot", s.Source.Name, request.Name, func(ctx context.Context) (ops.Result, error) {
		return m.ops.DeleteSnapshot(ctx, s, request.Forget)
	}))
}
