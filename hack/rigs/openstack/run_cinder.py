"""Cinder's API, scheduler and volume services in one process."""
import rig

from cinder.cmd import volume as volume_command  # early: it patches the standard library

import sys

import eventlet
from cinder import coordination, objects, rpc, service
from oslo_config import cfg
from oslo_log import log

objects.register_all()

from cinder.db import migration
from cinder.volume import driver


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
