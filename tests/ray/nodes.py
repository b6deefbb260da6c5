"""Starts a Ray node for each line of JSON on standard input, and answers with its processes.

`ray start --address` is not used: it finds its own address by aiming a socket at a public one.
"""

import json
import os
import sys

from ray.cluster_utils import Cluster

cluster, base = Cluster(enable_token_auth=True), dict(os.environ)
for line in sys.stdin:
    options, env = json.loads(line)
    os.environ.clear()
    os.environ.update(base | env)
    node = cluster.add_node(node_ip_address="127.0.0.1", object_store_memory=200 << 20, **options)
    pids = [each.process.pid for kind in node.all_processes.values() for each in kind]
    print("started", json.dumps([node.address, pids]), flush=True)
