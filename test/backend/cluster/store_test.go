//go:build backends && ceph

package cluster_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
)

// change mirrors the internal type that Commit takes.
type change struct {
	Key     string
	Value   []byte
	Guarded bool
	Old     []byte
	Floor   []byte
}

type anyChange = interface {
	~struct {
		Key     string
		Value   []byte
		Guarded bool
		Old     []byte
		Floor   []byte
	}
}

func commitWith[C anyChange](ctx context.Context, commit func(context.Context, ...C) error, changes []change) error {
	var converted []C
	for _, c := range changes {
		converted = append(converted, C(c))
	}
	return commit(ctx, converted...)
}

// store is a node's connection to etcd, with no manager above it.
type store struct {
	*cluster.Etcd
	t *testing.T
}

func openStore(t *testing.T, endpoints ...string) store {
	return openStoreWith(t, cluster.Config{Endpoints: endpoints})
}

func openStoreWith(t *testing.T, config cluster.Config) store {
	etcd, err := cluster.New(config)
	check(t, err)
	t.Cleanup(func() { _ = etcd.Close() })
	return store{etcd, t}
}

func (s store) commit(changes ...change) error { return commitWith(s.t.Context(), s.Commit, changes) }

func (s store) value(key string) string {
	s.t.Helper()
	value, err := s.Get(s.t.Context(), key)
	check(s.t, err)
	return string(value)
}

// watch returns the keys that change, and the watch's end, once it is watching.
func (s store) watch(prefix string) (keys chan string, ended chan error) {
	keys, ended = make(chan string, 1000), make(chan error, 1)
	go func() { ended <- s.Watch(s.t.Context(), prefix, func(key string) { keys <- key }) }()
	if first := await(s.t, keys); first != "" {
		s.t.Fatalf("the watch began with %q", first)
	}
	return keys, ended
}

func await[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return value
}

func isChanged(err error) bool {
	return err != nil && strings.Contains(err.Error(), "changed meanwhile")
}

func TestACounterOnlyRises(t *testing.T) {
	inTurn(t)
	s := openStore(t, rig.StartEtcd(t, rig.EtcdConfig{}).URL)
	for i, step := range []struct {
		floor, value, want string
		refused            bool
	}{
		{"1", "2", "", true},
		{"", "2", "2", false},
		{"2", "4", "4", false},
		{"2", "3", "4", false},
		{"", "1", "4", false},
		{"5", "6", "4", true},
		{"4", "", "4", false},
	} {
		other := strings.Repeat("k", i+1)
		err := s.commit(change{Key: other, Value: []byte("v"), Guarded: true}, change{Key: "count", Value: []byte(step.value), Floor: []byte(step.floor)})
		if isChanged(err) != step.refused || s.value("count") != step.want || (s.value(other) == "") != step.refused {
			t.Fatalf("%+v: got %v, count %q, other key %q", step, err, s.value("count"), s.value(other))
		}
	}
}

func TestAWatchReportsChangesAndEndsWithAnOutage(t *testing.T) {
	inTurn(t)
	etcd := rig.StartEtcd(t, rig.EtcdConfig{})
	s := openStore(t, etcd.URL)
	for range 2 {
		keys, ended := s.watch("in/")
		check(t, s.commit(change{Key: "out/a", Value: []byte("v")}, change{Key: "in/a", Value: []byte("v")}))
		check(t, s.commit(change{Key: "in/a"}))
		if put, deleted := await(t, keys), await(t, keys); put != "in/a" || deleted != "in/a" {
			t.Fatalf("got %q and %q", put, deleted)
		}
		etcd.Kill()
		if err := await(t, ended); !errors.Is(err, volume.ErrUnavailable) {
			t.Fatalf("the watch ended with %v", err)
		}
		etcd.Start()
		eventually(t, "etcd answers", func() bool { return s.commit(change{Key: "out/a"}) == nil })
	}
}
