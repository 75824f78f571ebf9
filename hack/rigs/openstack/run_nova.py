"""Nova's API, conductor, scheduler and compute services in one process."""
import rig

import nova.monkey_patch  # early: it patches the standard library

import json
import os
import sys

import eventlet
import eventlet.wsgi
import nova.conf
from nova import config, context, objects, service
from nova.virt import fake
from oslo_log import log

import hypervisor


def empty_neutron(environ, start_response):
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(dict.fromkeys(["extensions", "networks", "ports", "security_groups"], [])).encode()]


fake.HotPlugDriver = hypervisor.HotPlugDriver  # Nova loads drivers from nova.virt only
rig.keep_connections()
conf = nova.conf.CONF
config.parse_args(sys.argv)
log.setup(conf, "nova")
objects.register_all()

from nova.cmd import manage
from nova.db import migration
from nova.objects import host_mapping

admin = context.get_admin_context()
migration.db_sync(database="api")
migration.db_sync(database="main")
cells = manage.CellV2Commands()
cells.map_cell0(database_connection=conf.database.connection.replace("/nova.db", "/nova_cell0.db"))
cells.create_cell(name="cell1", transport_url=conf.transport_url, database_connection=conf.database.connection)
with context.target_cell(admin, objects.CellMapping.get_by_uuid(admin, objects.CellMapping.CELL0_UUID)) as cell0:
    migration.db_sync(database="main", context=cell0)

eventlet.spawn(eventlet.wsgi.server, eventlet.listen((rig.ADDR, rig.NEUTRON)), empty_neutron)
api = service.WSGIService("osapi_compute")
while not os.path.exists(f"{rig.DIR}/catalog-ready"):
    eventlet.sleep(0.2)
for name in ("conductor", "compute", "scheduler"):
    service.Service.create(binary=f"nova-{name}", topic=name).start()
    if name == "compute":
        host_mapping.discover_hosts(admin)
api.start()
eventlet.Event().wait()
