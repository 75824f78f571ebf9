package docker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/manager"
)

const (
	sweepInterval = 15 * time.Second
	// startGrace is how long a running Docker gets between a mount and the start
	// of its container, and how long a volume waits for a retry.
	startGrace = 10 * time.Minute
	// podmanWorkload has the one mount ID that Podman sends. Its claims are never
	// swept: Podman keeps its own count, and while that is above zero it hands the
	// path to further containers without asking the driver.
	podmanWorkload = workloadPrefix + "2f73349cfc4630255319c6c8dfc1b46a8996ace9d14d8e07563b165915918ec2"
)

// processes is what the sweeper needs to know of the node's processes.
type processes interface {
	// dockerAge returns how long the oldest dockerd has been running.
	dockerAge() (age time.Duration, running bool)
	// unused returns those of the claims' paths that are certainly not in use.
	// The mounts at the paths in own are Berth's, and are no use of a volume.
	unused(paths, own []string) []string
}

// sweeper releases the claims for which no Unmount will come, because Docker
// crashed, or sent it while the agent was down. Containers outlive their daemon,
// so such a claim goes only once no process uses the volume.
type sweeper struct {
	m     *manager.Manager
	clock clock.WithDelayedExecution
	node  processes
	lock  func(volume string) (unlock func())

	scheduled atomic.Bool
	// sawDocker is the proof that containers are in sight. An agent in a PID
	// namespace of its own would take every volume for unused.
	sawDocker atomic.Bool
	// releases keeps a volume that hangs from gathering goroutines.
	releases singleflight.Group
}

// start sweeps now, unless a sweep is already scheduled. Sweeps go on while
// there are claims to watch and the manager is open.
func (s *sweeper) start() {
	if s.scheduled.CompareAndSwap(false, true) {
		go s.sweep(manager.WithCaller(context.Background(), "docker", "sweeper"))
	}
}

func (s *sweeper) sweep(ctx context.Context) {
	s.scheduled.Store(false) // before the list is read, so that no new claim is missed
	claims := s.watched(ctx, manager.ListClaimsRequest{})
	if len(claims) > 0 && s.scheduled.CompareAndSwap(false, true) {
		defer s.clock.AfterFunc(sweepInterval, func() { go s.sweep(ctx) })
	}
	for _, claim := range s.abandoned(ctx, claims) {
		s.releases.DoChan(claim.Path, func() (any, error) {
			defer s.lock(claim.Volume)()
			s.release(ctx, claim.Volume)
			return nil, nil
		})
	}
}

// release drops a volume's abandoned claims, and reports whether it had any. The
// caller has the volume's turn, so no engine can mount meanwhile. After a failure
// the manager, or a later sweep, tries again.
func (s *sweeper) release(ctx context.Context, name string) bool {
	claims := s.abandoned(ctx, s.watched(ctx, manager.ListClaimsRequest{Volume: name}))
	for _, claim := range claims {
		_, _ = s.m.TearDown(ctx, manager.TearDownRequest{Volume: claim.Volume, Workload: claim.Workload})
	}
	return len(claims) > 0
}

// watched returns the claims that may ever be swept, or none if it cannot tell.
func (s *sweeper) watched(ctx context.Context, which manager.ListClaimsRequest) []manager.Claim {
	found, _ := s.m.ListClaims(ctx, which)
	return slices.DeleteFunc(found.Claims, func(c manager.Claim) bool { return !forEngine(c) || c.Workload == podmanWorkload })
}

// abandoned returns the first claim of each mount ID that no container uses or
// is about to use. An ID's claims go together, as all its Mounts got one path.
func (s *sweeper) abandoned(ctx context.Context, claims []manager.Claim) (found []manager.Claim) {
	if len(claims) == 0 {
		return nil
	}
	// A claim that is older than every running Docker was made for one that has gone.
	now := s.clock.Now()
	dockerAge, running := s.node.dockerAge()
	if running {
		s.sawDocker.Store(true)
	}
	var paths, own []string
	for _, first := range claims {
		if first.Name != claimName(1) {
			continue
		}
		switch idle := now.Sub(lastMount(first, claims)); {
		case first.Workload == retryWorkload:
			if idle >= startGrace {
				found = append(found, first)
			}
		case idle >= min(startGrace, dockerAge) && s.sawDocker.Load():
			paths, own = append(paths, first.Path), append(own, s.ownMounts(ctx, first.Volume)...)
		}
	}
	if len(paths) == 0 {
		return found
	}
	unused := s.node.unused(paths, own)
	return append(found, slices.DeleteFunc(slices.Clone(claims), func(c manager.Claim) bool { return !slices.Contains(unused, c.Path) })...)
}

// lastMount returns when the newest claim of first's mount ID was made.
func lastMount(first manager.Claim, claims []manager.Claim) (last time.Time) {
	for _, c := range claims {
		if c.Volume == first.Volume && c.Workload == first.Workload && c.Created.After(last) {
			last = c.Created
		}
	}
	return last
}

// ownMounts returns where Berth has mounted the volume for itself and for
// engines. If it cannot tell, those mounts pass for users, which is safe.
func (s *sweeper) ownMounts(ctx context.Context, name string) (paths []string) {
	v, _ := s.m.Get(ctx, manager.GetRequest{Volume: name, Local: true})
	if v.GlobalPath != "" {
		paths = append(paths, v.GlobalPath)
	}
	for _, claim := range v.Claims {
		if forEngine(claim) && claim.Path != "" {
			paths = append(paths, claim.Path)
		}
	}
	return paths
}
