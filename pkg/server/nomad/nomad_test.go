package nomad

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestDescribeAcrossNodes(t *testing.T) {
	readOnly := volume.MountSpec{ReadOnly: true}
	info := describe(manager.Volume{
		Name: "db", Access: volume.MultiNodeMultiWriter, State: manager.StateInUse,
		Nodes: []manager.Hold{{Node: "a"}, {Node: "b"}, {Node: "releasing"}},
		Claims: []manager.Claim{
			{Node: "a", Workload: "web", Name: "data"},
			{Node: "a", Workload: "web", Name: "view", MountSpec: readOnly},
			{Node: "b", Workload: "web", MountSpec: readOnly},
			{Node: "b", Workload: "backup", MountSpec: readOnly},
		},
	}, manager.Plugin{Attaches: true, Nodes: []manager.PluginNode{{Node: "a", Healthy: true}, {Node: "b", Healthy: true}, {Node: "dead"}}})

	var allocations []string
	for _, alloc := range info.Allocations {
		allocations = append(allocations, alloc.ID+" on "+alloc.NodeID)
	}
	got := fmt.Sprint(slices.Sorted(maps.Keys(info.WriteAllocs)), slices.Sorted(maps.Keys(info.ReadAllocs)), allocations, info.HeldBy)
	if want := "[web@a] [backup web@b] [web@a on a web@b on b backup on b] [a b releasing]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	want := pluginCounts{ControllerRequired: true, ControllersHealthy: 2, ControllersExpected: 3, NodesHealthy: 2, NodesExpected: 3}
	if info.pluginCounts != want || !info.Schedulable || info.CurrentWriters != 1 || info.CurrentReaders != 2 {
		t.Errorf("got %+v", info.volumeStub)
	}
}

func TestCovering(t *testing.T) {
	for want, modes := range map[volume.AccessMode][]volume.AccessMode{
		"":                           nil,
		volume.SingleNodeReaderOnly:  {volume.SingleNodeReaderOnly},
		volume.SingleNodeWriter:      {volume.SingleNodeReaderOnly, volume.SingleNodeWriter},
		volume.MultiNodeReaderOnly:   {volume.SingleNodeReaderOnly, volume.MultiNodeReaderOnly},
		volume.MultiNodeSingleWriter: {volume.SingleNodeWriter, volume.MultiNodeReaderOnly},
		volume.MultiNodeMultiWriter:  {volume.MultiNodeSingleWriter, volume.MultiNodeMultiWriter},
	} {
		if got := covering(modes); got != want {
			t.Errorf("%v: got %q, want %q", modes, got, want)
		}
	}
}

func TestTopologyRequest(t *testing.T) {
	f := start(t)
	const body = `{"Volumes": [{"ID": "db", "PluginID": "mem", "RequestedCapacityMax": 1073741824,
		"RequestedTopologies": {"Required": [{"Segments": {"zone": %q}}]}}]}`
	f.want(400, "PUT", "volume/csi/db/create", fmt.Sprintf(body, "b"))
	f.want(200, "PUT", "volume/csi/db/create", fmt.Sprintf(body, "a"))
}

func TestFailedListingIsNotAnEmptyOne(t *testing.T) {
	f := start(t)
	f.backend.Inject("List", func(context.Context) error { return volume.ErrUnavailable })
	f.want(503, "GET", "volumes/external?plugin_id=mem", "")
}

func FuzzPagesCoverEverythingOnce(f *testing.F) {
	f.Add("c a e b d", uint8(2), false)
	f.Add("c a e b d", uint8(1), true)
	f.Fuzz(func(t *testing.T, text string, size uint8, reverse bool) {
		want := slices.Compact(slices.Sorted(strings.FieldsSeq(text)))
		params := url.Values{"per_page": {fmt.Sprint(size)}, "reverse": {fmt.Sprint(reverse)}}
		var got []string
		for more := true; more; {
			items, next, err := page(params, slices.Clone(want), func(s string) string { return s })
			if err != nil || items == nil || size > 0 && len(items) > int(size) {
				t.Fatalf("got %q, %v", items, err)
			}
			got, more = append(got, items...), next != ""
			params.Set("next_token", next)
		}
		if reverse {
			slices.Reverse(want)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestCreateMakesNoBlankTwin(t *testing.T) {
	f := start(t)
	f.create(200, "hunter2", 1)
	f.want(200, "DELETE", "volume/csi/db", "")
	reply := f.send("PUT", "volume/csi/db/create", db("hunter2", 1))
	if reply.Code != 409 || !strings.Contains(reply.Body.String(), "berth import db") || len(f.backend.Handles()) != 2 {
		t.Errorf("got %d %s, and the backend has %v", reply.Code, reply.Body, f.backend.Handles())
	}
}

func TestRegisterAgainUpdates(t *testing.T) {
	f := start(t)
	register := func(status int, fields string) {
		t.Helper()
		f.want(status, "PUT", "volumes", `{"Volumes": [{"ID": "db[0]", "ExternalID": "old", `+fields+`}]}`)
	}
	register(200, `"Context": {"host": "a", "share": "x"}`)
	register(200, `"Context": {"host": "b"}`)
	register(200, `"AccessMode": "single-node-reader-only", "Secrets": {"password": "hunter1"}`)
	register(409, `"Parameters": {"pool": "ssd"}`)
	f.wantStore(map[string]string{"nomad.volumes/db.alloc-0": "hunter1"})
	got := f.send("GET", "volume/csi/db%5B0%5D", "").Body.String()
	for _, want := range []string{`"ID":"db[0]"`, `"Context":{"host":"b","share":"x"}`, `"AccessMode":"single-node-reader-only"`} {
		if !strings.Contains(got, want) {
			t.Errorf("%s is missing from %s", want, got)
		}
	}
}

func TestDeleteDoesNotGuessBetweenAnIDAndAnExternalID(t *testing.T) {
	f := start(t)
	f.want(200, "PUT", "volumes", `{"Volumes": [{"ID": "db", "ExternalID": "old"}]}`)
	f.want(200, "PUT", "volume/csi/old/create", `{"Volumes": [{"ID": "old", "RequestedCapacityMin": 1073741824}]}`)
	f.want(409, "DELETE", "volume/csi/old/delete", "")
	f.want(200, "GET", "volume/csi/old", "")
}
