"""Stands in for Nova's libvirt driver.

A server whose metadata has "qmp", the path of a QEMU monitor socket, gets its
volumes hot-plugged into that QEMU. Other servers exist only as records.
QEMU decrypts an encrypted volume, as it does under libvirt.

A key of the server's metadata that is a volume's id gives that volume a quirk:
  fail-attach, fail-detach   the hypervisor fails
  scsi                       use the SCSI bus, not virtio-blk
  late                       the disk appears only after the next one
"""
import json
import socket
import time
import uuid

from nova.virt import fake

import rig


def qmp(instance, command, **arguments):
    with socket.socket(socket.AF_UNIX) as monitor:
        monitor.connect(instance.metadata["qmp"])
        with monitor.makefile("rw") as stream:
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}):
                print(json.dumps(request), file=stream, flush=True)
                reply = next(r for r in map(json.loads, stream) if "return" in r or "error" in r)
                if "error" in reply:
                    raise RuntimeError(f"{command}: {reply['error']['desc']}")
    return reply["return"]


def quirk(instance, connection):
    return instance.metadata.get(connection["serial"])


def devices(instance):
    return [child["name"] for child in qmp(instance, "qom-list", path="/machine/peripheral")]


def node_name(connection):
    return "v" + connection["serial"].replace("-", "")[:24]  # QEMU allows 31 characters


def plug(instance, connection):
    data, serial, node = connection["data"], connection["serial"], node_name(connection)
    pool, image = data["name"].split("/")
    disk = dict(driver="rbd", pool=pool, image=image, user=data["auth_username"], conf=rig.CEPH_CONF)
    if data.get("encrypted"):
        key = "key" + uuid.uuid4().hex
        qmp(instance, "object-add", id=key, data=rig.VOLUME_KEY, **{"qom-type": "secret"})
        disk = {"driver": "luks", "key-secret": key, "file": disk}
    qmp(instance, "blockdev-add", discard="unmap", **disk, **{"node-name": node, "read-only": data["access_mode"] == "ro"})
    if quirk(instance, connection) == "scsi":
        if "scsi" not in devices(instance):
            qmp(instance, "device_add", driver="virtio-scsi-pci", id="scsi")
        qmp(instance, "device_add", driver="scsi-hd", bus="scsi.0", id=node, drive=node, serial=serial)
    else:
        qmp(instance, "device_add", driver="virtio-blk-pci", id=node, drive=node, serial=serial)


def unplug(instance, connection):
    node = node_name(connection)
    deadline = time.monotonic() + 120
    qmp(instance, "device_del", id=node)
    while True:  # the guest has to let go first
        try:
            return qmp(instance, "blockdev-del", **{"node-name": node})
        except RuntimeError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class HotPlugDriver(fake.PredictableNodeUUIDDriver):
    vcpus, memory_mb, local_gb = 1000, 1000000, 1000000
    late = []

    def attach_volume(self, context, connection, instance, *args, **kwargs):
        if quirk(instance, connection) == "fail-attach":
            raise RuntimeError("told to fail")
        if quirk(instance, connection) == "late":
            self.late.append((instance, connection))
        elif "qmp" in instance.metadata:
            plug(instance, connection)
            while self.late:
                self.await_guest(instance, connection)
                plug(*self.late.pop())

    @staticmethod
    def await_guest(instance, connection):
        """Waits until the guest has read from the disk, and so has named it."""
        while not any(disk.get("node-name") == node_name(connection) and disk["stats"]["rd_operations"]
                      for disk in qmp(instance, "query-blockstats")):
            time.sleep(0.1)

    def detach_volume(self, context, connection, instance, *args, **kwargs):
        if quirk(instance, connection) == "fail-detach":
            raise RuntimeError("told to fail")
        if "qmp" in instance.metadata:
            unplug(instance, connection)

    def extend_volume(self, context, connection, instance, size):
        if "qmp" in instance.metadata:
            qmp(instance, "block_resize", size=size, **{"node-name": node_name(connection)})
