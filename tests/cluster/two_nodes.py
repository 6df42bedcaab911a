"""Holds a Ray cluster of two nodes until its input closes. Run it only where there is nothing but loopback."""

import json
import os
import socket
import sys

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []

from ray._private.node import Node  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

# Even with the dashboard and usage reports off, that process asks cloud metadata services where it is.
Node.start_api_server = lambda *_, **__: None

cluster = Cluster(enable_token_auth=True)
try:
    settings = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False, "include_log_monitor": False}
    for name in ("first", "second"):
        os.environ["NODE_NAME"] = name
        cluster.add_node(no_monitor=True, **settings)
    print(json.dumps({"address": cluster.address}), flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
