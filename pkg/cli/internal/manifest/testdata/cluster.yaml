apiVersion: v1
kind: List
metadata:
  resourceVersion: ""
items:
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: pvc-0a1b
    annotations:
      pv.kubernetes.io/provisioned-by: kubernetes.io/rbd
    creationTimestamp: "2024-03-01T10:00:00Z"
  spec:
    accessModes:
    - ReadWriteOnce
    - ReadOnlyMany
    capacity:
      storage: 8Gi
    claimRef:
      kind: PersistentVolumeClaim
      name: db
      namespace: shop
    mountOptions:
    - noatime,discard
    persistentVolumeReclaimPolicy: Delete
    rbd:
      image: kubernetes-dynamic-pvc-0a1b
      keyring: /etc/ceph/keyring
      monitors:
      - 192.0.2.1:6789
      - 192.0.2.2:6789
      pool: kube
      secretRef:
        name: ceph-user
      user: kube
    storageClassName: fast
    volumeMode: Filesystem
  status:
    phase: Bound
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: scratch
  spec:
    accessModes:
    - ReadWriteOncePod
    capacity:
      storage: 1500M
    cinder:
      volumeID: 573e024d-5235-49ce-8332-be1576d323f8
    persistentVolumeReclaimPolicy: Retain
    volumeMode: Block
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: pvc-9f8e
  spec:
    accessModes:
    - ReadWriteMany
    capacity:
      storage: 1Ti
    claimRef:
      name: media
      namespace: shop
    csi:
      driver: nas.example.com
      nodePublishSecretRef:
        name: nas-login
        namespace: storage
      readOnly: true
      volumeAttributes:
        share: /export/media
        version: "4.10"
      volumeHandle: nas#export#media
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata:
    name: fast
    annotations:
      storageclass.kubernetes.io/is-default-class: "true"
  provisioner: kubernetes.io/rbd
  mountOptions:
  - noatime
  parameters:
    adminSecretName: ceph-admin
    adminSecretNamespace: storage
    fsType: xfs
    imageFormat: "2"
    monitors: 192.0.2.1:6789,192.0.2.2:6789
    pool: kube
  reclaimPolicy: Delete
- apiVersion: v1
  kind: Secret
  type: kubernetes.io/rbd
  metadata:
    name: ceph-user
    namespace: shop
  data:
    key: bWFkZS11cC1rZXk=
- apiVersion: v1
  kind: Secret
  type: Opaque
  metadata:
    name: nas-login
    namespace: storage
  data:
    password: b2xk
    user: YmVydGg=
  stringData:
    password: made-up-password
