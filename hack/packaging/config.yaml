# Berth's configuration. With nothing set there is one plugin, loop, which keeps
# volumes in files under the root. Unknown keys are errors. Every key is
# described in /usr/share/doc/berth/configuration.md.
# After a change: systemctl reload berth

#node: worker-1

# A secret is a folder here, with one file per key.
#secrets: {dir: /etc/berth/secrets}

#plugins:
#  ceph:  {type: rbd, monitors: ["10.0.0.1:3300"], pool: rbd, user: berth, secret: ceph-user}
#  cloud: {type: cinder, cloud: mycloud, attach: nova}
#  nas:   {type: csi, endpoint: "unix:///run/csi/nas.sock"}

#classes:
#  small: {plugin: loop, size: 1Gi}
#  fast:  {plugin: ceph, fs: xfs, size: 10Gi, parameters: {pool: ssd}}
#defaultClass: small

#serve:
#  docker: /run/docker/plugins/berth.sock
#  tcp:
#    address: 10.0.0.7:7460
#    cert: /etc/berth/tls/agent.crt
#    key: /etc/berth/tls/agent.key
#    tokenFile: /etc/berth/tls/token
