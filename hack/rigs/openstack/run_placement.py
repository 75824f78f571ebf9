"""Placement, which Nova's scheduler needs."""
import rig

import os

from placement import wsgi

os.environ["OS_PLACEMENT_CONFIG_DIR"] = rig.DIR
rig.serve(rig.PLACEMENT, wsgi.init_application())
