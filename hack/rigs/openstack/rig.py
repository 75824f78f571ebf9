"""What openstack.sh tells the services. Each imports it first."""
import gc
import os

DIR = os.environ["RIG_DIR"]
ADDR = os.environ["RIG_ADDR"]
CEPH_CONF = os.environ["RIG_CEPH_CONF"]
KEYSTONE, CINDER, NOVA, PLACEMENT, NEUTRON = (int(os.environ["RIG_PORT"]) + n for n in range(5))
VOLUME_KEY = os.environ["RIG_VOLUME_KEY"]
PASSWORD = "rig-admin-password"

# At the default thresholds, these services spend much of their time collecting.
gc.set_threshold(200000, 50, 100)


def url(port, path=""):
    return f"http://{ADDR}:{port}{path}"


def keep_connections():
    """Pools SQLite's connections. Each new one parses the schema, which takes longer than most queries."""
    from sqlalchemy import pool
    from sqlalchemy.dialects.sqlite import pysqlite

    pysqlite.SQLiteDialect_pysqlite.get_pool_class = classmethod(lambda cls, url: pool.QueuePool)


def serve(port, application):
    """Serves a WSGI application, one request at a time."""
    from wsgiref import simple_server

    simple_server.WSGIServer.request_queue_size = 128
    simple_server.make_server(ADDR, port, application).serve_forever()
