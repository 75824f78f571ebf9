package statefile_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

var stride = flag.Int("stride", 149, "the sweep flips every nth bit of the records, and bits of the pages' headers ten times as densely")

var names = []string{"v1", "v2", "v3"}

// subject is a root with three volumes, a claim and a snapshot.
type subject struct {
	*testing.T
	config manager.Config
	path   string
	files  map[string][]byte
}

func (s *subject) must(_ any, err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func newSubject(t *testing.T) *subject {
	root, err := os.MkdirTemp("/dev/shm", "berth") // where the many syncs cost nothing
	if err != nil {
		root = t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	plugin := memplugin.New()
	s := &subject{t, manager.Config{Root: root, Node: "node-1", Plugins: []volume.Plugin{plugin}}, filepath.Join(root, "state.db"), map[string][]byte{}}
	m := plugin.Open(t, s.config)
	for _, name := range names {
		s.must(m.Provision(t.Context(), manager.ProvisionRequest{Name: name, Size: 1 << 20}))
	}
	s.must(m.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "v2", Name: "s"}))
	s.must(m.SetUp(t.Context(), manager.SetUpRequest{Volume: "v1", Workload: "w"}))
	s.must(nil, m.Close())
	for _, name := range []string{"state.db", "marks"} {
		data, err := os.ReadFile(filepath.Join(root, name))
		s.must(nil, err)
		s.files[name] = data
	}
	return s
}

// install puts the root back as it was, with the given state file.
func (s *subject) install(state []byte) {
	aside, _ := filepath.Glob(s.path + "*")
	for _, path := range aside {
		s.must(nil, os.Remove(path))
	}
	s.must(nil, os.WriteFile(s.path, state, 0o600))
	s.must(nil, os.WriteFile(filepath.Join(s.config.Root, "marks"), s.files["marks"], 0o600))
}

const refused = "refused"

// answers asks about everything, and gives refused for an answer that names damage.
func (s *subject) answers() map[string]string {
	ctx, answers := s.Context(), map[string]string{}
	note := func(question, answer string, err error) {
		if answers[question] = fmt.Sprint(answer, err); errors.Is(err, volume.ErrNeedsRepair) || strings.Contains(answer, string(manager.StateDamaged)) {
			answers[question] = refused
		}
	}
	describe := func(volumes ...manager.Volume) (text string) {
		for _, v := range volumes {
			text += fmt.Sprintln(v.Name, v.Handle, v.Size, v.State, len(v.Claims))
		}
		return text
	}
	m, err := manager.Open(ctx, s.config)
	if note("open", "", err); err != nil {
		return answers
	}
	defer m.Close()
	list, err := m.List(ctx, manager.ListRequest{})
	note("list", describe(list.Volumes...), err)
	for _, name := range names {
		v, err := m.Get(ctx, manager.GetRequest{Volume: name})
		note(name, describe(v), err)
	}
	snapshots, err := m.ListSnapshots(ctx, manager.ListSnapshotsRequest{})
	var text string
	for _, snapshot := range snapshots.Snapshots {
		text += fmt.Sprintln(snapshot.Name, snapshot.Handle, snapshot.State)
	}
	note("snapshots", text, err)
	claims, err := m.ListClaims(ctx, manager.ListClaimsRequest{Workload: "w"})
	text = ""
	for _, claim := range claims.Claims {
		text += fmt.Sprintln(claim.Volume, claim.Path)
	}
	if answers["list"] != refused { // only List shows a damaged claim
		note("claims", text, err)
	}
	_, err = m.Provision(ctx, manager.ProvisionRequest{Name: "v3", Size: 1 << 20}) // a repeat, which makes nothing
	note("create", fmt.Sprint(s.config.Plugins[0].(*memplugin.Plugin).Handles()), err)
	return answers
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// try checks the answers from a damaged file, and then those after a rebuild.
func (s *subject) try(what string, state []byte, right map[string]string) (got map[string]string) {
	before := allocated()
	defer func() {
		if used := allocated() - before; used > 32<<20 {
			s.Errorf("%s: %d bytes were allocated", what, used)
		}
	}()
	s.install(state)
	got, named := s.answers(), false
	for question, answer := range got {
		if named = named || answer == refused; answer != refused && answer != right[question] {
			s.Errorf("%s: %s gave %q, want %q", what, question, answer, right[question])
		}
	}
	if !named {
		return got
	}
	s.must(manager.Rebuild(s.Context(), s.config))
	after := s.answers()
	for _, name := range names {
		// The plugin mounts nothing, so a claim whose record is lost does not come back.
		if a, b := strings.Fields(after[name]), strings.Fields(right[name]); len(a) < 3 || !slices.Equal(a[:3], b[:3]) {
			s.Errorf("%s: after a rebuild %s is %q, want %q", what, name, after[name], right[name])
		}
	}
	return got
}

func TestEveryFlippedBitGivesTheRightAnswerOrARefusal(t *testing.T) {
	s := newSubject(t)
	whole, right, size := s.files["state.db"], s.answers(), os.Getpagesize()
	outcomes := map[string]int{}
	for start := 0; start < len(whole); start += size {
		page := whole[start:][:size]
		header := max(16+16*int(binary.NativeEndian.Uint16(page[10:])), 80)
		for bit := 0; bit < 8*len(bytes.TrimRight(page, "\x00")) && !t.Failed(); {
			state := bytes.Clone(whole)
			state[start+bit/8] ^= 1 << (bit % 8)
			got := s.try(fmt.Sprintf("bit %d of page %d", bit, start/size), state, right)
			if got["open"] == refused {
				outcomes["file refused"]++
			} else if fmt.Sprint(got) != fmt.Sprint(right) {
				outcomes["record refused"]++
			} else {
				outcomes["right"]++
			}
			if bit/8 < header {
				bit += *stride/10 | 1
			} else {
				bit += *stride
			}
		}
	}
	if t.Log(outcomes); len(outcomes) != 3 {
		t.Errorf("the sweep missed a kind of outcome")
	}
}

func TestABranchThatLinksAnywhereElse(t *testing.T) {
	s := newSubject(t)
	whole, right, size := s.files["state.db"], s.answers(), os.Getpagesize()
	for target := range len(whole) / size {
		state, changed := bytes.Clone(whole), false
		for at := 2 * size; at < len(state); at += size {
			if page := state[at:]; binary.NativeEndian.Uint16(page[8:]) == 1 {
				link := page[16*binary.NativeEndian.Uint16(page[10:])+8:]
				binary.NativeEndian.PutUint64(link, uint64(target))
				changed = true
			}
		}
		if s.try(fmt.Sprint("a link to page ", target), state, right); !changed {
			t.Fatal("the file has no branch")
		}
	}
}
