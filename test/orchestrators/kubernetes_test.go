//go:build backends

package orchestrators

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// hostAddress is where a guest reaches the test's loopback interface.
const hostAddress = "10.0.2.2"

// controlPlane runs outside the guest, where it is quick.
type controlPlane struct {
	t          *testing.T
	dir, admin string
}

func startControlPlane(t *testing.T) controlPlane {
	c := controlPlane{t, rig.MemoryDir(t), rand.Text()}
	t.Cleanup(func() {
		if t.Failed() {
			showLogs(t, c.dir)
		}
	})
	c.must("", "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1,IP:"+hostAddress+" -keyout tls.key -out tls.crt")
	c.must(c.admin+",admin,admin,system:masters\n", "tee tokens.csv")
	c.must(c.kubeconfig("127.0.0.1", c.admin), "tee kubeconfig")
	c.start("kube-apiserver --etcd-servers " + rig.StartEtcd(t, rig.EtcdConfig{}).URL + " --bind-address 127.0.0.1 --advertise-address " + hostAddress + `
		--endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 --allow-privileged --disable-admission-plugins ServiceAccount
		--tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC
		--service-account-issuer test --service-account-key-file tls.key --service-account-signing-key-file tls.key`)
	c.await("kubectl get --raw /readyz", "ok")
	c.start("kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --node-monitor-grace-period 10m --flex-volume-plugin-dir flex")
	c.start("kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0")
	return c
}

func (c controlPlane) kubeconfig(address, token string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
		"clusters": [{"name": "test", "cluster": {"server": "https://%s:6443", "certificate-authority": "tls.crt"}}],
		"users": [{"name": "test", "user": {"token": %q}}]}`, address, token)
}

func (c controlPlane) command(line string) *exec.Cmd {
	words := strings.Fields(line)
	cmd := exec.CommandContext(c.t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env = c.dir, []string{"HOME=" + c.dir, "KUBECONFIG=kubeconfig"}
	return cmd
}

func (c controlPlane) start(line string) {
	cmd := c.command(line)
	log, err := os.Create(filepath.Join(c.dir, cmd.Args[0]+".log"))
	check(c.t, err)
	defer log.Close()
	cmd.Stderr = log
	check(c.t, cmd.Start())
	c.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
}

func (c controlPlane) must(input, line string) string {
	c.t.Helper()
	var complaint strings.Builder
	cmd := c.command(line)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	out, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("%s: %v: %s", line, err, &complaint)
	}
	return string(out)
}

// await repeats a command until it prints what is wanted.
func (c controlPlane) await(line, want string) {
	c.t.Helper()
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(2 * time.Second) {
		if out, err := c.command(line).Output(); err == nil && string(out) == want {
			return
		} else if time.Now().After(deadline) || string(out) == "Failed" {
			c.t.Fatalf("%s printed %q (%v), want %q\n%s", line, out, err, want, c.must("", "kubectl get events"))
		}
	}
}

// pod runs a script as a user who can write only through the mount group. It has the
// manual's claim at /data, and an inline volume at /scratch.
const pod = `
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  hostNetwork: true
  restartPolicy: Never
  terminationGracePeriodSeconds: 0
  securityContext: {runAsUser: 70, fsGroup: 71}
  containers:
    - name: work
      image: localhost/busybox:1
      imagePullPolicy: Never
      command: [sh, -ec, %q]
      volumeMounts: [{name: data, mountPath: /data}, {name: scratch, mountPath: /scratch}]
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: db}}
    - {name: scratch, csi: {driver: berth, volumeAttributes: {size: 16Mi}}}
`

func TestKubernetes(t *testing.T) {
	testenv.RequireTools(t, "kubelet", "kubectl", "containerd", "csi-provisioner", "csi-node-driver-registrar")
	g := boot(t, testenv.Binary(t))
	c := startControlPlane(t)

	// No image can be pulled here, so the DaemonSet only lends its arguments.
	c.must("", "kubectl apply -f "+rig.Checkout("hack", "packaging", "csi", "kubernetes.yaml"))
	for i, name := range []string{"registrar", "provisioner"} {
		g.write(name+".args", c.must("", fmt.Sprintf("kubectl -n berth get daemonset berth -o jsonpath={.spec.template.spec.containers[%d].args[*]}", i+1)))
	}
	c.must("", "kubectl -n berth delete daemonset berth")
	g.write("config.yaml", c.must("", `kubectl -n berth get configmap berth -o jsonpath={.data.config\.yaml}`))
	g.write("provisioner.kubeconfig", c.kubeconfig(hostAddress, strings.TrimSpace(c.must("", "kubectl -n berth create token berth"))))
	g.write("node.kubeconfig", c.kubeconfig(hostAddress, c.admin))
	g.copy(filepath.Join(c.dir, "tls.crt"))
	g.copy("testdata/kubelet.sh")
	g.run(". ./kubelet.sh")
	c.await("kubectl get csinode guest -o jsonpath={.spec.drivers[0].topologyKeys[0]}", "berth/node")

	c.must(manual.Find(t, page, "yaml", "PersistentVolumeClaim").Text, "kubectl apply -f -")
	c.must(fmt.Sprintf(pod, "writer", "echo kept >/data/file; echo gone >/scratch/file; sleep inf"), "kubectl apply -f -")
	c.await("kubectl get pod writer -o jsonpath={.status.phase}", "Running")
	g.run("await sh -c 'grep gone /var/lib/kubelet/pods/*/volumes/*/scratch/mount/file'; kill_and_start_berth")
	berthcmd.WantText(t, g.run("berth ls -o json"), `"csi.storage.k8s.io/pvc/name": "db"`, `"csi.storage.k8s.io/pod.name": "writer"`)
	c.must("", "kubectl delete pod writer")

	c.must(fmt.Sprintf(pod, "reader", `[ "$(cat /data/file)" = kept ]; [ ! -e /scratch/file ]`), "kubectl apply -f -")
	c.await("kubectl get pod reader -o jsonpath={.status.phase}", "Succeeded")
	c.must("", "kubectl delete pod/reader pvc/db")
	c.await("kubectl get pv -o name", "")
	g.run("await nothing_is_left")
}
