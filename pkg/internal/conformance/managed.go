package conformance

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// managed is a real manager, with one volume.
type managed struct {
	*manager.Manager
	s          *suite
	name, boot string
	// disowned is how to own the volume again while it is forgotten or imported.
	disowned *manager.ImportRequest
}

// request makes one call of the manager.
func request[Request, Reply any](m *managed, method func(*manager.Manager, context.Context, Request) (Reply, error), r Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), m.s.Timeout)
	defer cancel()
	return method(m.Manager, ctx, r)
}

// succeed is request for a call that must succeed.
func succeed[Request, Reply any](m *managed, name string, method func(*manager.Manager, context.Context, Request) (Reply, error), r Request) Reply {
	reply, err := request(m, method, r)
	oneLadder.must("the manager's "+name, err)
	return reply
}

func (m *managed) root() string { return filepath.Join(m.s.dir, "root") }

// restart replaces the manager and the plugin, as a new process would.
func (m *managed) restart() {
	if old := m.Manager; old != nil {
		m.Manager = nil
		closes.must("closing the manager", old.Close())
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.s.Timeout)
	defer cancel()
	opened, err := manager.Open(ctx, manager.Config{
		Root: m.root(), Node: m.s.Node, Plugins: []volume.Plugin{m.s.New()}, Secrets: m.s.resolve, Log: m.s.logger(), BootID: m.boot,
		Classes: map[string]manager.Class{"volumetest": {Plugin: m.s.first.plugin.Name(), Options: m.s.Options}}, // for a listing's secrets
	})
	oneLadder.must("opening a manager", err)
	m.Manager = opened
}

func (m *managed) setUp(workload string) string {
	return succeed(m, "SetUp", (*manager.Manager).SetUp, manager.SetUpRequest{Volume: m.name, Workload: workload}).Path
}

func (m *managed) tearDown(workload string) {
	result := succeed(m, "TearDown", (*manager.Manager).TearDown, manager.TearDownRequest{Volume: m.name, Workload: workload, Wait: true})
	oneLadder.require(len(result.Releasing) == 0, "the manager's TearDown left the volume releasing: %v", result.Releasing)
}

func (m *managed) recover() {
	result := succeed(m, "Recover", (*manager.Manager).Recover, manager.RecoverRequest{})
	oneLadder.require(len(result.Failed)+len(result.Releasing)+len(result.Lost)+len(result.Leftovers) == 0, "the manager's Recover did not converge: %+v", result)
}

// testUnderManager takes a volume through its life under a manager that restarts on the way.
func testUnderManager(s *suite) {
	s.dropShared() // it may be the configured volume, which is needed here
	m := &managed{s: s, name: s.prefix + "managed"}
	m.restart()
	s.later(m.cleanUp)
	var v manager.Volume
	if s.can(volume.CanProvision) {
		v = succeed(m, "Provision", (*manager.Manager).Provision, manager.ProvisionRequest{Name: m.name, Size: s.Size, Options: s.Options})
	} else {
		v = succeed(m, "Import", (*manager.Manager).Import, manager.ImportRequest{Name: m.name, Handle: s.Handle, Options: s.Options, FormatIfBlank: true, NoValidate: true})
	}
	path := m.setUp("first")
	oneLadder.must("a write to the claim", writeSample(path, m.name))
	m.restart()
	m.recover()
	oneLadder.wantSample(m.setUp("second"), m.name)
	m.tearDown("second")

	if s.can(volume.CanProvision) && s.can(volume.CanSnapshot) {
		name := s.prefix + "managed-snapshot"
		succeed(m, "CreateSnapshot", (*manager.Manager).CreateSnapshot, manager.CreateSnapshotRequest{Volume: m.name, Name: name, Parameters: s.SnapshotParameters, NoFreeze: s.NoFreeze})
		succeed(m, "DeleteSnapshot", (*manager.Manager).DeleteSnapshot, manager.DeleteSnapshotRequest{Name: name})
	}
	if s.can(volume.CanList) {
		found := succeed(m, "Discover", (*manager.Manager).Discover, manager.DiscoverRequest{})
		unknown := slices.ContainsFunc(found.Volumes, func(b manager.BackendVolume) bool { return b.Handle == v.Handle })
		oneLadder.require(!unknown && len(found.Missing)+len(found.Failed) == 0, "the manager's Discover does not find its own volume: it misses %v and failed for %v", found.Missing, found.Failed)
	}

	succeed(m, "Drain", (*manager.Manager).Drain, manager.DrainRequest{KeepClaims: true, Wait: true})
	oneLadder.require(len(mountsUnder(m.root())) == 0, "a drained node still has the mounts %v", mountsUnder(m.root()))
	m.boot = s.prefix + "next-boot"
	m.restart()
	if m.recover(); !s.first.info.Ephemeral {
		oneLadder.wantSample(path, m.name)
	}
	m.tearDown("first")
	if !s.first.info.Ephemeral {
		m.reimport(v)
	}
}

// reimport forgets the volume, and imports it by its handle.
func (m *managed) reimport(v manager.Volume) {
	r := manager.ImportRequest{Name: m.name, Handle: v.Handle, Options: m.s.Options, Size: v.Size, Context: v.Context, Topology: v.Topology}
	m.disowned = new(r)
	succeed(m, "Forget", (*manager.Manager).Forget, manager.ForgetRequest{Volume: m.name})
	imported, err := request(m, (*manager.Manager).Import, r)
	if r.NoValidate = unconfirmed(err); r.NoValidate {
		m.s.note("an import needs validation turned off")
		imported, err = request(m, (*manager.Manager).Import, r)
	}
	oneLadder.must("the manager's Import", err)
	validates.require(imported.Handle == v.Handle && imported.Size == v.Size, "an import of %q, of %d bytes, gave %q, of %d", v.Handle, v.Size, imported.Handle, imported.Size)
	oneLadder.wantSample(m.setUp("importer"), m.name)
	m.tearDown("importer")
}

func (m *managed) cleanUp() {
	if m.Manager == nil {
		m.s.leave("perhaps the volume "+m.name, errors.New("the manager is not open"))
		return
	}
	var errs []error
	keep := func(_ any, err error) { errs = append(errs, err) }
	keep(request(m, (*manager.Manager).Drain, manager.DrainRequest{}))
	if r := m.disowned; r != nil {
		r.Own, r.NoValidate = true, true
		keep(request(m, (*manager.Manager).Forget, manager.ForgetRequest{Volume: m.name}))
		keep(request(m, (*manager.Manager).Import, *r))
	}
	if m.s.can(volume.CanProvision) {
		keep(request(m, (*manager.Manager).DeleteSnapshot, manager.DeleteSnapshotRequest{Name: m.s.prefix + "managed-snapshot"}))
		keep(request(m, (*manager.Manager).Delete, manager.DeleteRequest{Volume: m.name}))
	}
	if err := errors.Join(append(errs, m.Close())...); err != nil {
		m.s.leave("the volume "+m.name+", on record in "+m.root(), err)
	}
}
