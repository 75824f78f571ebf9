# Makes the guest a Kubernetes node, and runs the DaemonSet's three programs as
# plain processes. The test has put their configuration and arguments here.
. ./guest.sh
prepare_node /var/lib/kubelet /var/lib/containerd

cat >containerd.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
disable_apparmor = true
sandbox_image = "localhost/busybox:1"
containerd.snapshotter = "native"
END
start containerd --config containerd.toml

# One image serves as the pause container and as the workload.
(
	cd /run
	tar -cf layer.tar -C image .
	cat >image.json <<-END
		{"architecture": "amd64", "os": "linux", "config": {"Cmd": ["/bin/sleep", "inf"], "Env": ["PATH=/bin"]},
		 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}}
	END
	echo '[{"Config": "image.json", "Layers": ["layer.tar"], "RepoTags": ["localhost/busybox:1"]}]' >manifest.json
	tar -cf image.tar manifest.json image.json layer.tar
	await test -S /run/containerd/containerd.sock
	ctr --namespace k8s.io images import --snapshotter native image.tar
)

# A node is not ready without a network, although these pods use the host's.
mkdir -p /etc/cni/net.d
echo '{"cniVersion": "0.3.1", "name": "lo", "type": "loopback"}' >/etc/cni/net.d/0.conf
cat >kubelet.yaml <<'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 10Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
END
start kubelet --config kubelet.yaml --kubeconfig node.kubeconfig --node-ip 10.0.2.15

# These links stand in for the containers' mounts.
mkdir -p /var/lib/kubelet/{plugins/berth,plugins_registry}
ln -s /var/lib/kubelet/plugins/berth /csi
ln -s /var/lib/kubelet/plugins_registry /registration
cp config.yaml /etc/berth/
start_berth
start csi-node-driver-registrar $(cat registrar.args)
# The provisioner exits when it loses the driver, and a pod would start it again.
while :; do
	NODE_NAME=guest csi-provisioner $(cat provisioner.args) --kubeconfig provisioner.kubeconfig || sleep 1
done </dev/null >csi-provisioner.log 2>&1 &
