"""seed.py catalog | types | flavor: fills in Keystone's catalog, the volume types or the flavor."""
import json
import sys
import urllib.request

import rig

headers = {"Content-Type": "application/json"}


def post(port, path, **body):
    request = urllib.request.Request(rig.url(port, path), json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        headers.setdefault("X-Auth-Token", reply.headers["X-Subject-Token"])
        return json.load(reply)


def catalog():
    for kind, name, url in (("volumev3", "cinderv3", rig.url(rig.CINDER, "/v3/%(project_id)s")),
                            ("compute", "nova", rig.url(rig.NOVA, "/v2.1")),
                            ("placement", "placement", rig.url(rig.PLACEMENT))):
        service = post(rig.KEYSTONE, "/v3/services", service={"type": kind, "name": name})["service"]
        for interface in ("public", "internal"):
            post(rig.KEYSTONE, "/v3/endpoints", endpoint={
                "service_id": service["id"], "interface": interface, "url": url, "region_id": "RegionOne"})
    # Cinder lets only a service delete the attachment of a running server.
    role = post(rig.KEYSTONE, "/v3/roles", role={"name": "service"})["role"]
    grant = f"/v3/projects/{token['project']['id']}/users/{token['user']['id']}/roles/{role['id']}"
    urllib.request.urlopen(urllib.request.Request(rig.url(rig.KEYSTONE, grant), headers=headers, method="PUT"))
    with open(f"{rig.DIR}/clouds.yaml", "w") as file:
        json.dump({"clouds": {"admin": {"region_name": "RegionOne", "auth": {
            "auth_url": rig.url(rig.KEYSTONE, "/v3"), "username": "admin", "password": rig.PASSWORD,
            "project_name": "admin", "domain_id": "default"}}}}, file, indent=2)


def types():
    for name, specs in (("ceph", {"volume_backend_name": "ceph"}),
                        ("ssd", {"volume_backend_name": "ceph"}),
                        ("shared", {"volume_backend_name": "ceph", "multiattach": "<is> True"}),
                        ("iscsi", {"volume_backend_name": "iscsi"}),
                        ("nowhere", {"volume_backend_name": "none"})):
        post(rig.CINDER, f"/v3/{token['project']['id']}/types", volume_type={"name": name, "extra_specs": specs})
    path = f"/v3/{token['project']['id']}/types"
    luks = post(rig.CINDER, path, volume_type={"name": "luks", "extra_specs": {"volume_backend_name": "ceph"}})["volume_type"]
    post(rig.CINDER, f"{path}/{luks['id']}/encryption", encryption={
        "provider": "luks", "cipher": "aes-xts-plain64", "key_size": 256, "control_location": "front-end"})


def flavor():
    post(rig.NOVA, "/v2.1/flavors", flavor={"id": "tiny", "name": "tiny", "ram": 64, "vcpus": 1, "disk": 0})


admin = {"name": "admin", "domain": {"id": "default"}}
token = post(rig.KEYSTONE, "/v3/auth/tokens", auth={
    "identity": {"methods": ["password"], "password": {"user": {**admin, "password": rig.PASSWORD}}},
    "scope": {"project": admin}})["token"]
{"catalog": catalog, "types": types, "flavor": flavor}[sys.argv[1]]()
