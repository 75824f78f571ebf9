"""Cinder's API, scheduler and volume services in one process."""
import rig

from cinder.cmd import volume as volume_command  # early: it patches the standard library

import sys

import eventlet
from cinder import context, coordination, objects, rpc, service
from oslo_config import cfg
from oslo_log import log

objects.register_all()

from cinder.db import migration
from cinder.volume import driver
from cinder.volume.drivers import rbd


class SlowRBDDriver(rbd.RBDDriver):
    """Cinder's driver, which can be made as slow as one that copies every block.

    A clone or a restore waits while its source volume's metadata has the key "slow-copy".
    """

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        # This spares each use of an encrypted volume seconds of key derivation.
        execute, cheap = self._execute, {"key-secret=luks_sec": "key-secret=luks_sec,iter-time=10"}
        self._execute = lambda *words, **options: execute(*(cheap.get(word, word) for word in words), **options)

    @staticmethod
    def hold(source):
        while "slow-copy" in objects.Volume.get_by_id(context.get_admin_context(), source).metadata:
            eventlet.sleep(0.3)

    def create_cloned_volume(self, volume, src_vref):
        self.hold(src_vref.id)
        return super().create_cloned_volume(volume, src_vref)

    def create_volume_from_snapshot(self, volume, snapshot):
        self.hold(snapshot.volume_id)
        return super().create_volume_from_snapshot(volume, snapshot)


class HollowISCSIDriver(driver.VolumeDriver):
    """Stands in for a backend with another transport. It stores nothing.

    It fails to export a volume whose metadata has the key "fail-attach".
    """

    def check_for_setup_error(self):
        pass

    def get_volume_stats(self, refresh=False):
        return {"volume_backend_name": "iscsi", "vendor_name": "rig", "driver_version": "1",
                "storage_protocol": "iSCSI", "reserved_percentage": 0,
                "total_capacity_gb": 10, "free_capacity_gb": 10}

    def create_volume(self, volume):
        pass

    def delete_volume(self, volume):
        pass

    def ensure_export(self, context, volume):
        pass

    def create_export(self, context, volume, connector):
        pass

    def remove_export(self, context, volume):
        pass

    def initialize_connection(self, volume, connector):
        if "fail-attach" in volume.metadata:
            raise RuntimeError("told to fail")
        return {"driver_volume_type": "iscsi", "data": {"auth_password": "rig-chap-password"}}

    def terminate_connection(self, volume, connector, **kwargs):
        pass


rig.keep_connections()
conf = cfg.CONF
conf(sys.argv[1:], project="cinder")
log.setup(conf, "cinder")
migration.db_sync()
rpc.init(conf)
coordination.COORDINATOR.start()
for backend in conf.enabled_backends:
    conf.register_opt(volume_command.host_opt, group=backend)
    service.Service.create(binary="cinder-volume", host=f"{conf.host}@{backend}",
                           service_name=backend, coordination=True).start()
# The scheduler waits for the backends to report, so it starts after them.
service.Service.create(binary="cinder-scheduler").start()
service.WSGIService("osapi_volume").start()
eventlet.Event().wait()
