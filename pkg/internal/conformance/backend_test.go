package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

const password = "correct horse"

// cloud is a backend in a directory: an image, a file of tags and a grant for each volume.
type cloud struct {
	dir, address string
	// bug names the one planted bug, if any.
	bug  string
	busy atomic.Int32
	end  <-chan struct{}
}

// planted is a plugin with every ability, which is correct but for its cloud's bug.
// Type granting adds those that need a grant.
type planted struct {
	disk.Mounter
	*cloud
	host   volume.Host
	random string
}

func (c *cloud) has(bugs ...string) bool { return slices.Contains(bugs, c.bug) }

func (c *cloud) path(handle string) string { return filepath.Join(c.dir, handle) }

func (p *planted) Name() string {
	if p.has("name changes") {
		return p.random
	}
	return "planted"
}

func (p *planted) Init(host volume.Host) error {
	if p.host = host; p.has("Init dials") {
		conn, err := net.Dial("tcp", p.address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return nil
}

func (p *planted) Close() error {
	if p.has("Close unmounts") {
		unmountUnder(p.host.Dir)
	}
	return nil
}

func (p *planted) Info(context.Context) (volume.Info, error) {
	switch {
	case p.has("node id changes"):
		return volume.Info{NodeID: p.random}, nil
	case p.has("Info fails later") && p.busy.Add(1) > 1:
		return volume.Info{}, errors.New("the session has expired")
	}
	return volume.Info{NodeID: p.host.Node}, nil
}

func (p *planted) CheckHealth(context.Context, volume.CheckHealthRequest) error {
	if p.has("health asks the wrong place") {
		return unix.Access(p.path("status"), unix.R_OK)
	}
	return unix.Access(p.dir, unix.W_OK)
}

func (p *planted) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	if p.has("CheckNode makes its directory") {
		_ = os.Mkdir(req.Dir, 0o700)
	}
	return p.Mounter.CheckNode(ctx, req)
}

func (p *planted) login(ctx context.Context, refs volume.SecretRefs) error {
	secret, err := p.host.Secrets(ctx, refs.Provision)
	if p.has("secret in the log") {
		p.host.Log.Debug("logging in", "password", secret["password"])
	}
	switch {
	case err != nil || secret["password"] == password:
		return volume.NoEffect(err)
	case p.has("secret in an error"):
		return fmt.Errorf("cannot log in with %q", secret["password"])
	}
	return volume.NoEffect(volume.Errorf(volume.ErrInvalid, "the password of %s is wrong", secret["user"]))
}

func (p *planted) Prepare(ctx context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	spec, err := p.Mounter.Prepare(ctx, req)
	switch {
	case p.has("Prepare's error has no class") && err != nil:
		err = errors.New(err.Error())
	case p.has("Prepare writes"):
		err = os.WriteFile(filepath.Join(p.host.Dir, req.Name), nil, 0o600)
	case p.has("default put in the request"):
		req.Spec.Parameters["tier"] = "standard"
	}
	return spec, err
}

func (p *planted) handleOf(tags volume.Tags) string {
	switch {
	case p.has("handle is the name"):
		return "vol-" + tags.Name
	case p.has("new volume each time"):
		return "vol-" + uuid.NewString()
	}
	return "vol-" + tags.Token
}

func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if errors.Is(err, fs.ErrNotExist) {
		return volume.Errorf(volume.ErrNotFound, "%w", err)
	}
	return cmp.Or(err, os.WriteFile(to+".new", data, 0o600), os.Rename(to+".new", to))
}

func (p *planted) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	if err := cmp.Or(p.login(ctx, req.Spec.Secrets), volume.NoEffect(ctx.Err())); err != nil {
		return volume.Volume{}, err
	}
	handle := p.handleOf(req.Tags)
	image := p.path(handle)
	tags, _ := json.Marshal(req.Tags)
	err := os.WriteFile(image+".tags", tags, 0o600)
	if p.has("NoEffect after the volume is made") && ctx.Err() != nil {
		return volume.Volume{}, volume.NoEffect(cmp.Or(os.WriteFile(image, nil, 0o600), ctx.Err()))
	}
	if !exists(image) || p.has("repeat starts afresh") {
		err = cmp.Or(err, p.fill(image, req))
	}
	if err != nil {
		return volume.Volume{}, err
	}
	size := (req.Size + block - 1) / block * block
	if p.has("size rounded down") {
		size = req.Size / block * block
	}
	if _, err = grown(image, size); err != nil || ctx.Err() != nil {
		return volume.Volume{}, cmp.Or(err, ctx.Err())
	}
	v, err := p.describe(handle)
	if p.has("secret in the context") {
		v.Context = map[string]string{"url": "store://admin:" + password + "@host"}
	}
	return v, err
}

func (p *planted) fill(image string, req volume.ProvisionRequest) error {
	switch {
	case req.Snapshot != nil && p.has("restore shares the snapshot"):
		return os.Link(p.path(req.Snapshot.Handle), image)
	case req.Snapshot != nil && p.has("refusal leaves a volume") && !exists(p.path(req.Snapshot.Handle)):
		return cmp.Or(os.WriteFile(image, nil, 0o600), volume.ErrNotFound)
	case req.Snapshot != nil && !p.has("restore is empty"):
		return copyFile(p.path(req.Snapshot.Handle), image)
	case req.Clone != nil && p.has("clone shares its source"):
		return os.Link(p.path(req.Clone.Handle), image)
	case req.Clone != nil && p.has("copy begins after the thaw") && p.busy.Add(1) == 1:
		return volume.ErrInProgress
	case req.Clone != nil:
		return copyFile(p.path(req.Clone.Handle), image)
	case p.has("storage is not cleared"):
		return os.WriteFile(image, sample("the last tenant's"), 0o600)
	}
	return os.WriteFile(image, nil, 0o600)
}

func grown(image string, size int64) (int64, error) {
	info, err := os.Stat(image)
	if err != nil {
		return 0, err
	}
	size = max(size, info.Size())
	return size, os.Truncate(image, size)
}

func (p *planted) describe(handle string) (volume.Volume, error) {
	info, err := os.Stat(p.path(handle))
	if err != nil {
		return volume.Volume{}, volume.Errorf(volume.ErrNotFound, "%w", err)
	}
	v := volume.Volume{Handle: handle, Identity: p.path(handle), Size: info.Size()}
	if p.has("identity is the pool's") {
		v.Identity = p.dir
	}
	tags, _ := os.ReadFile(p.path(handle) + ".tags")
	if _ = json.Unmarshal(tags, &v.Tags); p.has("tags cut short") {
		v.Tags.Origin = v.Tags.Origin[:128]
	}
	return v, nil
}

func (p *planted) SetTags(_ context.Context, req volume.SetTagsRequest) error {
	v, err := p.describe(req.Volume.Handle)
	if err != nil || v.Tags.Token != req.Volume.Tags.Token && !p.has("SetTags takes any token") {
		return err
	} else if p.has("SetTags keeps the origin") {
		req.Volume.Tags.Origin = v.Tags.Origin
	}
	tags, _ := json.Marshal(req.Volume.Tags)
	return os.WriteFile(p.path(v.Handle)+".tags", tags, 0o600)
}

func (p *planted) Delete(ctx context.Context, req volume.DeleteRequest) error {
	if err := p.login(ctx, req.Volume.Secrets); err != nil {
		return err
	}
	handle := req.Volume.Handle
	switch {
	case handle == "" && p.has("Delete needs the handle"):
		return nil
	case handle == "" && p.has("refusal leaves a volume"):
		return volume.ErrUnsupported
	case handle == "" && p.has("no handle is invalid"):
		return volume.ErrInvalid
	case handle == "" && p.has("Delete goes by name"):
		listed, _ := p.List(ctx, volume.ListRequest{Secrets: req.Volume.Secrets})
		for _, v := range listed.Volumes {
			if v.Tags.Name == req.Volume.Name {
				_ = os.Remove(p.path(v.Handle))
			}
		}
	}
	image := p.path(cmp.Or(handle, p.handleOf(req.Volume.Tags)))
	if len(loopsOn(func(file string) bool { return file == image })) > 0 && !p.has("Delete under a user") {
		if p.has("Delete refuses too late") {
			_ = os.Remove(image)
		}
		return volume.Errorf(volume.ErrInUse, "it is connected")
	}
	if p.has("Delete does nothing") {
		return nil
	} else if err := os.Remove(image); p.has("Delete fails when repeated") {
		return err
	}
	return os.RemoveAll(image + ".tags")
}

func (p *planted) Validate(ctx context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	if err := p.login(ctx, req.Volume.Secrets); err != nil {
		return volume.Volume{}, err
	}
	handle := req.Volume.Handle
	if p.has("Validate panics") {
		_ = strings.Split(handle, "vol-")[1]
	}
	v, err := p.describe(handle)
	switch {
	case p.has("Validate takes any handle") && err != nil:
		return req.Volume, nil
	case p.has("Validate needs the lock") && exists(p.path(handle)+".grant"):
		return v, volume.ErrInUse
	case p.has("Validate gives another size"):
		v.Size++
	}
	return v, err
}

func (p *planted) List(ctx context.Context, req volume.ListRequest) (result volume.ListResult, err error) {
	if err := p.login(ctx, req.Secrets); err != nil {
		return result, err
	} else if req.PageToken != "" && p.has("every page token has expired") {
		return result, volume.ErrConflict
	}
	images, err := filepath.Glob(p.path("vol-*"))
	for _, image := range slices.DeleteFunc(images, func(image string) bool { return filepath.Ext(image) != "" }) {
		if n := len(result.Volumes); n > 0 && n == req.PageSize {
			if !p.has("only one page") {
				result.NextPageToken = result.Volumes[n-1].Handle
			}
			break
		}
		if v, err := p.describe(filepath.Base(image)); err == nil && v.Handle > req.PageToken {
			result.Volumes = append(result.Volumes, v)
		}
	}
	return result, err
}

func (p *planted) Capacity(context.Context, volume.CapacityRequest) (volume.Capacity, error) {
	stat := statFS(p.dir)
	room := volume.Capacity{Available: int64(stat.Bavail) * block, Total: int64(stat.Blocks) * block}
	if p.has("total in blocks") {
		room.Total /= block
	}
	return room, nil
}

func (p *planted) Expand(_ context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	image, size := p.path(req.Volume.Handle), (req.Size+block-1)/block*block
	now, err := p.describe(req.Volume.Handle)
	switch {
	case p.has("Expand only reports"):
	case p.has("Expand shrinks"):
		err = os.Truncate(image, size)
	case p.has("Expand shrinks, and then refuses") && now.Size > size:
		err = cmp.Or(os.Truncate(image, size), volume.ErrInvalid)
	default:
		size, err = grown(image, size)
	}
	return volume.ExpandResult{Size: size, Complete: p.has("Expand says complete")}, err
}

func (p *planted) CreateSnapshot(_ context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	snapshot := volume.Snapshot{Handle: "snap-" + req.Tags.Token, Ready: true}
	if p.has("new snapshot each time") {
		snapshot.Handle += p.random
	}
	from, to := p.path(req.Volume.Handle), p.path(snapshot.Handle)
	switch {
	case exists(to) && !p.has("repeat takes it again"), p.has("snapshot of nothing") && !exists(from):
		return snapshot, nil
	case p.has("snapshot shares the live data"):
		return snapshot, os.Link(from, to)
	}
	return snapshot, copyFile(from, to)
}

func (p *planted) DeleteSnapshot(_ context.Context, req volume.DeleteSnapshotRequest) error {
	if known := req.Snapshot.Handle != ""; !known && p.has("refusal leaves a volume") {
		return volume.ErrUnsupported
	} else if p.has("DeleteSnapshot does nothing") || !known && p.has("DeleteSnapshot needs the handle") {
		return nil
	}
	return os.RemoveAll(p.path(cmp.Or(req.Snapshot.Handle, "snap-"+req.Snapshot.Tags.Token)))
}
