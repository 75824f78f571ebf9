package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/agentproc"
)

// sendPart sends the start of a request and never the rest.
func sendPart(t *testing.T, socket, path, header, body string) (status int, reply string) {
	t.Helper()
	conn, err := net.Dial("unix", socket)
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	go fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: berth\r\n%s\r\n\r\n%s", path, header, body)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestEveryDoorRefusesBadBodies(t *testing.T) {
	t.Parallel()
	a := agentproc.New(t, config)
	const secret = "made-up-password"
	for path, socket := range map[string]string{
		"/api/v1/Provision":        a.Socket,
		"/v1/volume/csi/db/create": a.Socket,
		"/v1/volumes":              a.Socket,
		"/v1/volumes/snapshot":     a.Socket,
		"/VolumeDriver.Create":     filepath.Join(a.Dir, "docker.sock"),
	} {
		refused := func(wantStatus int, want string) func(int, string) {
			return func(status int, reply string) {
				t.Helper()
				if status != wantStatus || !strings.Contains(reply, want) || strings.Contains(reply, secret) || len(reply) > 300 {
					t.Errorf("%s: got %d %.400s, want %d and %q in short", path, status, reply, wantStatus, want)
				}
			}
		}
		refused(400, "not valid JSON")(send(t, socket, "POST", path, `{"name": "db", `+secret))
		refused(400, "not valid JSON")(send(t, socket, "POST", path, strings.Repeat("[", 100_000)))
		refused(400, "must be a JSON object")(send(t, socket, "POST", path, `"`+secret+`"`))
		refused(400, "unknown field")(send(t, socket, "POST", path, `{"pasword": "`+secret+`"}`))
		refused(400, "unknown field")(send(t, socket, "POST", path, `{"`+strings.Repeat("x", 100_000)+`": 1}`))
		refused(405, "PATCH is not allowed")(send(t, socket, "PATCH", path, ""))
		// Had the agent waited for the rest, these would be 408.
		refused(413, "1 MiB")(sendPart(t, socket, path, "Content-Length: 1048577", "{"))
		refused(413, "1 MiB")(sendPart(t, socket, path, "Transfer-Encoding: chunked", "ffffff\r\n"+strings.Repeat(" ", 2<<20)))
	}
	list, err := a.List(t.Context(), manager.ListRequest{})
	if err != nil || len(list.Volumes) > 0 || strings.Contains(a.Log(), secret) {
		t.Errorf("afterwards: %v, %v, or the secret is in the log", list.Volumes, err)
	}
}

func TestSlowBodyIsRefused(t *testing.T) {
	t.Parallel()
	a := agentproc.New(t, config)
	if status, reply := sendPart(t, a.Socket, "/api/v1/List", "Content-Length: 2", "{"); status != 408 || !strings.Contains(reply, "in time") {
		t.Errorf("got %d %s", status, reply)
	}
}

func TestNomadRefusals(t *testing.T) {
	t.Parallel()
	a := agentproc.New(t, config)
	_, err := a.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Size: size})
	check(t, err)
	const create = "PUT /volume/csi/new/create "
	spec := func(fields string) string { return create + `{"Volumes": [{"ID": "new", ` + fields + `}]}` }
	for _, c := range [][2]string{
		{"GET /volumes", "200 []"},
		{"GET /plugins", "200 []"},
		{"GET /volumes?type=csi&namespace=*", `200 "ID":"db"`},
		{"GET /volumes?type=csi&namespace=prod", `400 only the namespace "default"`},
		{"DELETE /volume/csi/db/delete?namespace=prod", "400 namespace"},
		{"GET /volumes?type=csi&per_page=-1", "400 per_page"},
		{"GET /volumes?type=csi&index=x", "400 index"},
		{"GET /volumes?type=csi&wait=long", "400 wait"},
		{"GET /volumes?type=csi&filter=ID==x", "400 filter"},
		{"GET /jobs", "404 no route"},
		{"GET /volume/csi/db/other", "404 no route"},
		{"GET /volume/csi/absent", "404 absent"},
		{"GET /volume/csi/..%2Fdb", "404 not found"},
		{"DELETE /volume/csi/absent", "404 absent"},
		{"DELETE /volume/csi/absent/delete", "404 absent"},
		{"DELETE /volume/csi/absent/detach?node=n", "404 absent"},
		{"GET /plugin/csi/absent", "404 absent"},
		{"GET /volumes/external?plugin_id=absent", "404 absent"},
		{"GET /volumes/snapshot?plugin_id=absent", "404 absent"},
		{"DELETE /volumes/snapshot?snapshot_id=absent", "404 absent"},
		{"GET /volume/csi/db/delete", "405 use DELETE"},
		{"DELETE /plugin/csi/loop", "405 use GET"},
		{"DELETE /volume/csi/db?force=maybe", "400 force"},
		{"DELETE /volume/csi/db/detach", "400 node"},
		{"GET /volumes/external", "400 plugin_id"},
		{"DELETE /volumes/snapshot", "400 snapshot_id"},
		{`PUT /volumes/snapshot {"Snapshots": [null]}`, "400 SourceVolumeID"},
		{`PUT /volumes/snapshot {"Snapshots": [{"SourceVolumeID": "db", "PluginID": "other"}]}`, "400 belongs to plugin loop"},
		{`PUT /volumes {"Volumes": [null]}`, "400 name is required"},
		{`PUT /volumes {"Volumes": [{"ID": "new"}]}`, "400 external_id"},
		{create, "400 no volume"},
		{create + `{"Volumes": [{"ID": "db"}]}`, "400 use one ID"},
		{create + `{"Namespace": "prod", "Volumes": [{"ID": "new"}]}`, "400 namespace"},
		{spec(`"Namespace": "prod"`), "400 namespace"},
		{spec(`"RequestedCapacityMin": 2, "RequestedCapacityMax": 1`), "400 capacity_min"},
		{spec(`"RequestedCapacityMin": 16777216}, {"ID": "no/good"`), "400 not allowed"},
		{spec(`"AccessMode": "all"`), "400 access mode"},
		{spec(`"RequestedCapabilities": [{"AttachmentMode": "file-system"}, {"AttachmentMode": "block-device"}]`), "400 keep the capabilities of one"},
	} {
		method, rest, _ := strings.Cut(c[0], " ")
		path, body, _ := strings.Cut(rest, " ")
		status, reply := send(t, a.Socket, method, "/v1"+path, body)
		if fmt.Sprint(status) != c[1][:3] || !strings.Contains(reply, c[1][4:]) {
			t.Errorf("%s: got %d %s, want %s", c[0], status, reply, c[1])
		}
	}
	if list, err := a.List(t.Context(), manager.ListRequest{}); err != nil || len(list.Volumes) != 1 {
		t.Errorf("the refusals changed something: %v, %v", list.Volumes, err)
	}
}
