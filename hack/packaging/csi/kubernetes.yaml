# Berth as a CSI driver for volumes on each node's own disk. Every node runs an
# agent, and a provisioner that serves the claims scheduled to that node.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: berth}
spec:
  attachRequired: false
  podInfoOnMount: true # which also marks inline volumes
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent, Ephemeral]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: berth}
provisioner: berth
volumeBindingMode: WaitForFirstConsumer
parameters: {class: local}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth, namespace: berth}
data:
  config.yaml: |
    plugins:
      loop: {type: loop}
    classes:
      local: {plugin: loop, size: 1Gi}
    defaultClass: local
    serve: {csi: /csi/csi.sock}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth, namespace: berth}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: berth, namespace: berth}
spec:
  selector:
    matchLabels: {app: berth}
  template:
    metadata:
      labels: {app: berth}
    spec:
      serviceAccountName: berth
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      hostNetwork: true # so that the agent takes the node's name
      hostPID: true # so that it can name who still has a volume open
      containers:
        - name: berth
          image: localhost/berth
          imagePullPolicy: IfNotPresent
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /etc/berth}
            - {name: socket, mountPath: /csi}
            - {name: dev, mountPath: /dev}
            - {name: root, mountPath: /var/lib/berth, mountPropagation: Bidirectional}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/berth/csi.sock
            - --timeout=1m
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            - --strict-topology
            - --extra-create-metadata
            - --timeout=1m
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: config, configMap: {name: berth}}
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/berth, type: DirectoryOrCreate}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: root, hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}}
        - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry}}
