package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/berth-volumes/berth/test/internal/agentproc"
)

// The description that the agent serves must accept each real request and reply.
func TestEveryRouteKeepsToTheDescription(t *testing.T) {
	t.Parallel()
	a := agentproc.New(t, config)
	_, text := send(t, a.Socket, "GET", "/api/v1/openapi.yaml", "")
	doc, err := openapi3.NewLoader().LoadFromData([]byte(text))
	check(t, err)
	validate := func(route string, content openapi3.Content, text string) {
		media := cmp.Or(content["application/json"], content["application/x-ndjson"])
		if media == nil { // an image
			return
		}
		for line := range strings.Lines(text) {
			var value any
			check(t, json.Unmarshal([]byte(line), &value))
			if err := media.Schema.Value.VisitJSON(value); err != nil {
				t.Errorf("%s: %s: %v", route, line, err)
			}
		}
	}

	called := map[string]bool{"openapi.yaml": true}
	for _, step := range []struct{ route, body, want string }{
		{"Node", `{}`, `"node":"node-1"`},
		{"List", `{}`, `"volumes":[]`},
		{"Provision", `{"name": "db", "size": 16777216, "mount_options": ["commit=77"]}`, `"state":"created"`},
		{"Import", fmt.Sprintf(`{"name": "old", "handle": %q}`, a.Image("old.img")), `"owned":false`},
		{"SetUp", `{"volume": "db", "workload": "web", "labels": {"a": "b"}, "owner": {"uid": 7, "gid": 7}}`, `"path":`},
		{"Get", `{"volume": "db", "stats": true}`, `"health":"healthy"`},
		{"ListClaims", `{"labels": {"a": "b"}}`, `"workload":"web"`},
		{"Delete", `{"volume": "db"}`, `"in-use"`},
		{"CreateSnapshot", `{"volume": "db", "name": "monday"}`, `"name":"monday"`},
		{"ListSnapshots", `{}`, `"name":"monday"`},
		{"DeleteSnapshot", `{"name": "monday"}`, `"existed":true`},
		{"TearDown", `{"workload": "web", "wait": true}`, `"released":1`},
		{"Expand", `{"volume": "db", "size": 33554432}`, `"size":33554432`},
		{"Update", `{"volume": "db", "mount_options": ["commit=78"]}`, `"name":"db"`},
		{"Cancel", `{"volume": "db"}`, `"name":"db"`},
		{"Health", `{}`, `{"state_format":1}`},
		{"Repair", `{"volume": "db"}`, `"report":`},
		{"Wipe", `{"volume": "db"}`, `"name":"db"`},
		{"Detach", `{"volume": "absent", "node": "node-2"}`, `"not-found"`},
		{"Discover", `{"all": true}`, `"volume":"db"`},
		{"Capacity", `{}`, `"available":`},
		{"ListPlugins", `{}`, `"name":"other"`},
		{"CheckNode", `{}`, `"status":"ok"`},
		{"Sync", `{"workload": "job", "claims": [{"volume": "work", "workload": "job", "no_exec": true, "scratch": {"name": "work", "size": 16777216}}]}`, `"made":1`},
		{"Sync", `{"workload": "job", "claims": []}`, `"released":1`},
		{"Provision", `{"name": "a", "size": 16777216, "block": true, "keep_deleted": 3600000000000}`, `"keep_deleted":`},
		{"CreateSnapshots", `{"volumes": ["a"], "name": "tuesday"}`, `"name":"tuesday.a"`},
		{"Rollback", `{"volume": "a", "snapshot": "tuesday.a"}`, `"name":"a"`},
		{"Rename", `{"volume": "a", "name": "b"}`, `"name":"b"`},
		{"Move", `{"volume": "b", "plugin": "other"}`, `"plugin":"other"`},
		{"Delete", `{"volume": "b"}`, `"kept_until":`},
		{"Undelete", `{"volume": "b"}`, `"name":"b"`},
		{"Export", `{"volume": "b"}`, "\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00"}, // the frame that ends 16 MiB
		{"Events", `{}`, `"action":"Undelete","door":"api"`},
		{"Watch", `{"volume": "a/b"}`, `"invalid"`},
		{"ListNodes", `{}`, `"state":"alive"`},
		{"DetachAll", `{"node": "node-2"}`, `{}`},
		{"RemoveNode", `{"node": "node-2"}`, `"unsupported"`},
		{"Recover", `{}`, `"volumes":`},
		{"Drain", `{}`, `"released":0`},
		{"Forget", `{"volume": "old"}`, `"existed":true`},
		{"Delete", `{"volume": "db"}`, `"existed":true`},
	} {
		called[step.route] = true
		operation := doc.Paths.Value("/api/v1/" + step.route).Post
		validate(step.route, operation.RequestBody.Value.Content, step.body)
		status, reply := send(t, a.Socket, "POST", "/api/v1/"+step.route, step.body)
		if !strings.Contains(reply, step.want) || strings.Contains(reply, "commit=") {
			t.Errorf("%s: got %d %s, want %s and no mount option", step.route, status, reply, step.want)
		}
		response := operation.Responses.Default()
		if status == http.StatusOK {
			response = operation.Responses.Status(status)
		}
		validate(step.route, response.Value.Content, reply)
	}
	for path := range doc.Paths.Map() {
		if !called[strings.TrimPrefix(path, "/api/v1/")] {
			t.Errorf("no step calls %s", path)
		}
	}
}
