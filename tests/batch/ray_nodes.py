"""Two Ray nodes, each with a model key of its own. Prints their address; a line of input kills the second."""

import os
import socket
import sys

import psutil


def require_loopback_only():
    """Ray asks cloud metadata addresses, so it must never start where it could reach one."""
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]


def main():
    require_loopback_only()
    # `ray start` joins no second node while Ray is held to loopback.
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    os.environ["TEST_MODEL_KEY"] = "key-of-head"
    cluster.add_node(num_cpus=1, include_dashboard=False)
    os.environ["TEST_MODEL_KEY"] = "key-of-second"
    second = cluster.add_node(num_cpus=1)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)


if __name__ == "__main__":
    main()
