//go:build backends

// Package compat opens the etcd dump of every release in a real etcd.
package compat

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/compat/fixture"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/rig"
)

var add = flag.String("add", "", "first make a fixture with this name")

var check = loopnode.Check

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run)) }

func TestCatalogOfEveryRelease(t *testing.T) {
	if *add != "" {
		fixture.Make(t, filepath.Join("testdata", *add), startEtcd(t))
	}
	fixture.Each(t, func(t *testing.T, dir string) { fixture.Restore(t, dir, startEtcd(t)).Verify(t) })
}

func TestNewerCatalogIsRefused(t *testing.T) {
	fixture.Each(t, func(t *testing.T, dir string) {
		e := startEtcd(t)
		f := fixture.Restore(t, dir, e)
		dump := e.Dump()
		dump["/berth/format"] = string(fixture.Newer(t, "format", []byte(dump["/berth/format"])))
		e.Load(dump)

		m, err := manager.Open(t.Context(), f.Config(f.Nodes[0]))
		if err == nil { // Open need not reach etcd
			defer m.Close()
			_, err = m.Provision(t.Context(), manager.ProvisionRequest{Name: "new", Class: "fast"})
		}
		fixture.WantNewerRefused(t, err, "the cluster's catalog")
		if !maps.Equal(e.Dump(), dump) {
			t.Error("the catalog was changed")
		}
	})
}

// etcd is a [fixture.Cluster].
type etcd struct {
	t      *testing.T
	client *clientv3.Client
}

func startEtcd(t *testing.T) etcd {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{rig.StartEtcd(t, rig.EtcdConfig{}).URL}})
	check(t, err)
	t.Cleanup(func() { check(t, client.Close()) })
	e := etcd{t, client}
	e.Dump() // waits until etcd has elected itself
	return e
}

func (e etcd) Connect() manager.Cluster {
	store, err := cluster.New(cluster.Config{Endpoints: e.client.Endpoints()})
	check(e.t, err)
	e.t.Cleanup(func() { check(e.t, store.Close()) })
	return store
}

func (e etcd) Dump() map[string]string {
	reply, err := e.client.Get(e.t.Context(), "", clientv3.WithPrefix())
	check(e.t, err)
	dump := map[string]string{}
	for _, entry := range reply.Kvs {
		dump[string(entry.Key)] = string(entry.Value)
	}
	return dump
}

func (e etcd) Load(dump map[string]string) {
	for key, value := range dump {
		_, err := e.client.Put(e.t.Context(), key, value)
		check(e.t, err)
	}
}
