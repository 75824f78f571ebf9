"""Keystone, after setting up its database, its keys and the user "admin"."""
import rig

import multiprocessing
import sys

from keystone.cmd import cli
from keystone.server import wsgi


def manage(*args):
    # keystone-manage works once per process. A fork saves importing it again.
    child = multiprocessing.get_context("fork").Process(target=cli.main, args=([*sys.argv, *args],))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(f"keystone-manage {args[0]} failed")


manage("db_sync")
manage("fernet_setup", "--keystone-user", "root", "--keystone-group", "root")
manage("bootstrap", "--bootstrap-password", rig.PASSWORD, "--bootstrap-region-id", "RegionOne",
       "--bootstrap-public-url", rig.url(rig.KEYSTONE, "/v3"),
       "--bootstrap-internal-url", rig.url(rig.KEYSTONE, "/v3"))
rig.keep_connections()
rig.serve(rig.KEYSTONE, wsgi.initialize_public_application())
