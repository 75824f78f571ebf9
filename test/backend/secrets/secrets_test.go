//go:build backends && ceph

// Package secrets puts secrets through every front door to every plugin.
package secrets

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "OS_") {
			_ = os.Unsetenv(name) // only the rig's cloud may be reached
		}
	}
	_ = os.Setenv("NO_PROXY", "*")
	os.Exit(rig.Run(m.Run))
}

const config = `
plugins:
  ceph:  {type: rbd, monitors: [%q], user: user, mapper: fuse, secret: test/ceph}
  cloud: {type: cinder, attach: direct, secret: test/cloud, cephSecret: test/ceph}
  nas:   {type: csi, endpoint: %q, retryFor: 10ms, secret: test/nas}
serve: {docker: $DIR/docker.sock}
`

var plugins = []string{"loop", "ceph", "cloud", "nas"}

func asJSON(value map[string]string) string {
	text, _ := json.Marshal(value) // strings always marshal
	return string(text)
}

func secretManifest(name string, entries map[string]string) string {
	return fmt.Sprintf("---\n{kind: Secret, metadata: {namespace: test, name: %s}, stringData: %s}\n", name, asJSON(entries))
}

// cloudVariables returns the rig's credentials as OS_* variables.
func cloudVariables(t *testing.T, cloud *rig.OpenStack) map[string]string {
	var file struct {
		Clouds map[string]struct{ Auth map[string]string }
	}
	text, err := os.ReadFile(cloud.CloudsFile())
	berthcmd.Check(t, err)
	berthcmd.Check(t, json.Unmarshal(text, &file))
	variables := map[string]string{}
	for name, value := range file.Clouds["admin"].Auth {
		variables["OS_"+strings.ToUpper(name)] = value
	}
	return variables
}

func TestSecretsWorkAndAppearNowhere(t *testing.T) {
	testenv.RequireRoot(t)
	ceph, err := rig.StartCeph(rig.CephConfig{})
	berthcmd.Check(t, err)
	t.Cleanup(ceph.Stop)
	cloud, err := rig.StartOpenStack(ceph, rig.OpenStackConfig{})
	berthcmd.Check(t, err)
	t.Cleanup(cloud.Stop)
	password, wrong := rand.Text(), rand.Text()
	secrets := map[string]map[string]string{
		"loop": {"password": password}, "nas": {"password": password}, "ceph": {"key": ceph.UserKey},
		"cloud": cloudVariables(t, cloud),
	}
	secrets["cloud"]["key"] = ceph.UserKey
	driver := csitest.New(t, csitest.Options{Secret: secrets["nas"]})
	endpoint := driver.Start("node-1").Endpoint

	// With the wrong ones as the plugins' own, only a volume's own secret works.
	rightConfig := fmt.Sprintf(config, ceph.Monitors[0], endpoint)
	wrongConfig := strings.ReplaceAll(rightConfig, "test/", "test/wrong-")

	w := &watched{
		Node: berthcmd.New(t, wrongConfig), t: t,
		secrets: []string{password, wrong, ceph.UserKey, secrets["cloud"]["OS_PASSWORD"]}, option: rand.Text(),
	}
	t.Cleanup(func() { w.Try("drain", "--wait", "--timeout", "1m") })
	w.watchCommandLines()
	var manifests string
	for name, secret := range maps.Clone(secrets) {
		spoilt := maps.Clone(secret)
		for _, key := range []string{"password", "key", "OS_PASSWORD"} {
			if spoilt[key] != "" {
				spoilt[key] = wrong
			}
		}
		secrets["wrong-"+name] = spoilt
		manifests += secretManifest(name, secret) + secretManifest("wrong-"+name, spoilt)
	}
	w.berth(false, "import", "-f", w.Write("broken.yaml", "kind: Secret\ndata: "+password))
	w.berth(true, "import", "-f", w.Write("secrets.yaml", manifests), "--dry-run", "-o", "json")
	w.berth(true, "import", "-f", "secrets.yaml")

	// Each door makes a volume of each plugin: first the command line by itself.
	var volumes []string
	use := func(name string) {
		berthcmd.PutData(t, w.berth(true, "mount", name, "--workload", "web"), name)
		volumes = append(volumes, name)
	}
	for _, plugin := range plugins {
		w.berth(true, "create", "cli-"+plugin, "--plugin", plugin, "--size", "16Mi", "--secret", "test/"+plugin)
		use("cli-" + plugin)
	}
	agent := w.StartAgent("-v", "9")
	for _, door := range []string{"api", "nomad", "docker"} {
		create := w.doors(secrets)[door]
		if door == "docker" { // it first searches the backend, as the plugin itself
			w.Configure(rightConfig)
			berthcmd.WantText(t, agent.Reload(), "Reloaded")
		}
		for _, plugin := range plugins {
			create(true, door+"-"+plugin, plugin, plugin, "noatime")
			use(door + "-" + plugin)
		}
		// Backends refuse a wrong secret, and the CSI driver quotes it.
		for _, plugin := range []string{"ceph", "cloud", "nas"} {
			create(false, door+"-wrong-"+plugin, plugin, "wrong-"+plugin, "noatime")
		}
		driver.Inject(csistate.Fault{Method: "CreateVolume", Action: csistate.FailBefore, Code: codes.InvalidArgument})
		create(false, door+"-quoted", "nas", "nas", "password="+w.option)
		driver.Heal()
	}
	for _, plugin := range plugins {
		// No filesystem knows this option, but only a CSI driver's cannot be asked in advance.
		w.berth(plugin == "nas", "create", "option", "--plugin", plugin, "--size", "16Mi", "--secret", "test/"+plugin, "--mount-option", "password="+w.option)
	}
	w.berth(false, "mount", "option", "--workload", "web")
	w.readVolume("option")
	w.berth(true, "delete", "option")

	w.reimport("cli-ceph", fmt.Sprintf("rbd: {pool: rbd, image: %q, user: user, secretRef: {namespace: test, name: ceph}}", strings.TrimPrefix(w.Show("cli-ceph").Handle, "rbd/")))
	w.reimport("cli-cloud", fmt.Sprintf("cinder: {volumeID: %q}", w.Show("cli-cloud").Handle))
	nas := w.Show("cli-nas")
	w.reimport("cli-nas", fmt.Sprintf(`csi: {driver: test.csi.berth, volumeHandle: %q, volumeAttributes: %s, controllerPublishSecretRef: &s {namespace: test, name: nas},
		nodeStageSecretRef: *s, nodePublishSecretRef: *s}`, nas.Handle, asJSON(nas.Context)))

	w.Configure("plugins: {ceph: {type: rbd, key: " + ceph.UserKey + "}}")
	w.search("systemd's status line", agent.Reload())
	w.Configure(rightConfig)
	berthcmd.WantText(t, agent.Reload(), "Reloaded")

	w.readEverything(volumes)
	if servers := w.searchProcesses(); servers == 0 {
		t.Error("found no process that serves an rbd image")
	}
	w.searchRoot()

	// Every secret still works, for an agent that has only what was stored.
	w.berth(true, "drain", "--keep-claims", "--wait")
	agent.Kill()
	restarted := w.StartAgent("-v", "9")
	for _, name := range volumes {
		berthcmd.WantData(t, w.berth(true, "mount", name, "--workload", "web"), name)
	}
	w.berth(true, "drain", "--wait")
	restarted.Stop()

	w.searchRoot()
	berthcmd.WantText(t, agent.Log(), "plugin Provision")
	w.search("the agent's log", agent.Log()+restarted.Log(), w.option)
	commands, err := os.ReadFile(w.Dir + "/commands")
	berthcmd.Check(t, err)
	berthcmd.WantText(t, string(commands), "mkfs.ext4")
	w.search("a command line", string(commands))
}

// A door creates a volume with one of the secrets, by value if it can.
type door func(succeeds bool, name, plugin, secret, option string)

func (w *watched) doors(secrets map[string]map[string]string) map[string]door {
	return map[string]door{
		"api": func(succeeds bool, name, plugin, secret, option string) {
			w.berth(succeeds, "create", name, "--plugin", plugin, "--size", "16Mi", "--secret", "test/"+secret, "--mount-option", option)
		},
		"nomad": func(succeeds bool, name, plugin, secret, option string) {
			w.request(succeeds, w.Socket(), "PUT", "/v1/volume/csi/"+name+"/create", fmt.Sprintf(
				`{"Volumes": [{"ID": %q, "PluginID": %q, "RequestedCapacityMin": 16777216, "Secrets": %s, "MountOptions": {"MountFlags": [%q]}}]}`,
				name, plugin, asJSON(secrets[secret]), option))
		},
		"docker": func(succeeds bool, name, plugin, secret, option string) {
			w.request(succeeds, w.Dir+"/docker.sock", "POST", "/VolumeDriver.Create", fmt.Sprintf(`{"Name": %q, "Opts": %s}`,
				name, asJSON(map[string]string{"plugin": plugin, "size": "16Mi", "secret": "test/" + secret, "mount-option": option})))
		},
	}
}

// reimport forgets a volume, and brings it back as a PersistentVolume with the given source.
func (w *watched) reimport(name, source string) {
	w.berth(true, "unmount", name, "--workload", "web", "--wait")
	w.berth(true, "forget", name)
	w.berth(true, "import", "-f", w.Write("volume.yaml", fmt.Sprintf(`{kind: PersistentVolume, spec: {%s}, metadata: {name: %s, annotations: {
		volume.kubernetes.io/provisioner-deletion-secret-namespace: test, volume.kubernetes.io/provisioner-deletion-secret-name: nas}}}`, source, name)))
	w.berth(true, "mount", name, "--workload", "web")
}

// readEverything asks each door for all that it will tell.
func (w *watched) readEverything(volumes []string) {
	for _, command := range []string{"ls", "plugins", "capacity", "discover", "doctor"} {
		result := w.Try(command, "-o", "json")
		w.search("the output of berth "+command, result.Stdout+result.Stderr, w.option)
	}
	for _, path := range []string{"/metrics", "/v1/volumes?type=csi", "/v1/plugins?type=csi"} {
		w.request(true, w.Socket(), "GET", path, "")
	}
	w.request(true, w.Dir+"/docker.sock", "POST", "/VolumeDriver.List", "{}")
	for _, name := range volumes {
		w.readVolume(name)
	}
}

func (w *watched) readVolume(name string) {
	w.berth(true, "show", name, "-o", "json")
	w.request(true, w.Socket(), "GET", "/v1/volume/csi/"+name, "")
	w.request(true, w.Dir+"/docker.sock", "POST", "/VolumeDriver.Get", fmt.Sprintf(`{"Name": %q}`, name))
}
