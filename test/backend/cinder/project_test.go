//go:build backends && ceph

package cinder_test

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/attachments"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const keystoneURL = "http://" + rig.KeystoneAddress + "/v3"

// account is a plain member of one project, which has the same name.
type account struct{ Name, Password, UserID, ProjectID string }

// variables are those of the account's openrc file.
func (a account) variables(authURL string) volume.Secret {
	return volume.Secret{
		"OS_AUTH_URL": authURL, "OS_USERNAME": a.Name, "OS_PASSWORD": a.Password, "OS_PROJECT_NAME": a.Name,
		"OS_USER_DOMAIN_NAME": "Default", "OS_PROJECT_DOMAIN_ID": "default", "OS_REGION_NAME": "RegionOne",
	}
}

// project is the test's own view of the cloud, apart from the plugin's.
type project struct {
	account
	t                      *testing.T
	keystone, cinder, nova *gophercloud.ServiceClient
}

var admin struct {
	sync.Mutex
	provider *gophercloud.ProviderClient
}

func asAdmin(t *testing.T, endpoint string) *gophercloud.ServiceClient {
	t.Helper()
	admin.Lock()
	defer admin.Unlock()
	if admin.provider == nil {
		auth, _, _, err := clouds.Parse(clouds.WithCloudName("admin"), clouds.WithLocations(backend.OpenStack.CloudsFile()))
		check(t, err)
		admin.provider = must(openstack.AuthenticatedClient(ctx(t), auth)).get(t)
	}
	return &gophercloud.ServiceClient{ProviderClient: admin.provider, Endpoint: endpoint + "/"}
}

func newProject(t *testing.T) *project {
	t.Helper()
	testenv.RequireRoot(t)
	keystone := asAdmin(t, keystoneURL)
	a := account{Name: "test-" + strings.ToLower(rand.Text()[:8]), Password: rand.Text()}
	a.ProjectID = must(projects.Create(ctx(t), keystone, projects.CreateOpts{Name: a.Name, DomainID: "default"}).Extract()).get(t).ID
	a.UserID = must(users.Create(ctx(t), keystone, users.CreateOpts{Name: a.Name, Password: a.Password, DomainID: "default"}).Extract()).get(t).ID
	member := must(roles.ExtractRoles(must(roles.List(keystone, roles.ListOpts{Name: "member"}).AllPages(ctx(t))).get(t))).get(t)[0]
	check(t, roles.Assign(ctx(t), keystone, member.ID, roles.AssignOpts{UserID: a.UserID, ProjectID: a.ProjectID}).Err)
	return a.signIn(t)
}

func (a account) signIn(t *testing.T) *project {
	t.Helper()
	provider := must(openstack.AuthenticatedClient(ctx(t), gophercloud.AuthOptions{
		IdentityEndpoint: keystoneURL, UserID: a.UserID, Password: a.Password, TenantID: a.ProjectID,
	})).get(t)
	client := func(endpoint, kind, version string) *gophercloud.ServiceClient {
		return &gophercloud.ServiceClient{ProviderClient: provider, Endpoint: endpoint + "/", Type: kind, Microversion: version}
	}
	return &project{account: a, t: t,
		keystone: client(keystoneURL, "identity", ""),
		cinder:   client("http://"+rig.CinderAddress+"/v3/"+a.ProjectID, "volume", "3.54"),
		nova:     client("http://"+rig.NovaAddress+"/v2.1", "compute", "2.60"),
	}
}

// in returns the same project for a subtest.
func (p project) in(t *testing.T) *project {
	p.t = t
	return &p
}

func (p *project) setQuota(name string, limit int) {
	p.t.Helper()
	cinder := asAdmin(p.t, "http://"+rig.CinderAddress+"/v3")
	body := map[string]map[string]int{"quota_set": {name: limit}}
	_, err := cinder.Put(ctx(p.t), cinder.ServiceURL("os-quota-sets", p.ProjectID), body, nil, &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}}) //nolint:bodyclose // Put closes it
	check(p.t, err)
}

// createVolume makes a volume of 1 GiB behind the plugin's back.
func (p *project) createVolume(opts volumes.CreateOpts) string {
	p.t.Helper()
	opts.Size = 1
	id := must(volumes.Create(ctx(p.t), p.cinder, opts, nil).Extract()).get(p.t).ID
	eventually(p.t, "the volume is available", func() bool { return p.volume(id).Status == "available" })
	return id
}

func (p *project) volume(id string) *volumes.Volume {
	p.t.Helper()
	return must(volumes.Get(ctx(p.t), p.cinder, id).Extract()).get(p.t)
}

// wantVolumes checks which volumes have the name, or exist at all if it is empty.
func (p *project) wantVolumes(name string, want ...string) {
	p.t.Helper()
	var got []string
	for _, v := range must(volumes.ExtractVolumes(must(volumes.List(p.cinder, volumes.ListOpts{Name: name}).AllPages(ctx(p.t))).get(p.t))).get(p.t) {
		got = append(got, v.ID)
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		p.t.Fatalf("Cinder has the volumes %v, want %v", got, want)
	}
}

// wantAttachments checks the number of a volume's attachments, complete or not.
func (p *project) wantAttachments(id string, want int) []attachments.Attachment {
	p.t.Helper()
	pages := must(attachments.List(p.cinder, attachments.ListOpts{VolumeID: id}).AllPages(ctx(p.t))).get(p.t)
	got := must(attachments.ExtractAttachments(pages)).get(p.t)
	if len(got) != want {
		p.t.Fatalf("the volume has the attachments %+v, want %d", got, want)
	}
	return got
}

// wantFree checks that nothing is left of any attachment.
func (p *project) wantFree(id string) {
	p.t.Helper()
	p.wantAttachments(id, 0)
	v := p.volume(id)
	if v.Status != "available" {
		p.t.Fatalf("the volume is %s, want available", v.Status)
	}
	for key := range v.Metadata {
		if strings.HasPrefix(key, "berth.attaching") {
			p.t.Fatalf("the volume still has the metadata %s", key)
		}
	}
}

// attachment is the body of a request to attach a volume to a host.
type attachment struct {
	Volume    string            `json:"volume_uuid"`
	Server    string            `json:"instance_uuid,omitempty"`
	Connector map[string]string `json:"connector,omitempty"`
}

// createAttachment makes an incomplete attachment that is not Berth's.
func (p *project) createAttachment(a attachment) string {
	p.t.Helper()
	var reply struct{ Attachment struct{ ID string } }
	_, err := p.cinder.Post(ctx(p.t), p.cinder.ServiceURL("attachments"), map[string]attachment{"attachment": a}, &reply, //nolint:bodyclose // Post closes it
		&gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}})
	check(p.t, err)
	return reply.Attachment.ID
}

// createServer boots a server, which is only a record until it is given a QEMU.
func (p *project) createServer() string {
	p.t.Helper()
	root := p.createVolume(volumes.CreateOpts{Name: "root"})
	check(p.t, volumes.SetBootable(ctx(p.t), p.cinder, root, volumes.BootableOpts{Bootable: true}).Err)
	id := must(servers.Create(ctx(p.t), p.nova, servers.CreateOpts{
		Name: "server", FlavorRef: "tiny", Networks: "none",
		BlockDevice: []servers.BlockDevice{{SourceType: servers.SourceVolume, DestinationType: servers.DestinationVolume, UUID: root}},
	}, nil).Extract()).get(p.t).ID
	eventually(p.t, "the server is active", func() bool {
		server := must(servers.Get(ctx(p.t), p.nova, id).Extract()).get(p.t)
		if server.Status == "ERROR" {
			p.t.Fatalf("the server failed: %s", server.Fault.Message)
		}
		return server.Status == "ACTIVE"
	})
	return id
}

// tellHypervisor sets one of the keys that hack/rigs/openstack/hypervisor.py lists.
func (p *project) tellHypervisor(server, key, value string) {
	p.t.Helper()
	check(p.t, servers.UpdateMetadata(ctx(p.t), p.nova, server, servers.MetadataOpts{key: value}).Err)
}
