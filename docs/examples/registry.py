"""A service registry: each instance is an ephemeral node, which goes when its session does.

python registry.py 127.0.0.1:2181 join api api-1:8080
python registry.py 127.0.0.1:2181 watch api
"""

import contextlib
import queue
import signal
import sys

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import ConnectionLoss, NodeExistsError, SessionExpiredError


def join(client: KazooClient, service: str, address: str) -> None:
    """Stay registered. A new session starts with no nodes, so register at every reconnection."""
    states: queue.Queue[str] = queue.Queue()
    client.add_listener(states.put)
    states.put(client.state)
    while True:
        if states.get() == KazooState.CONNECTED and (session := client.client_id):
            # The session's id keeps a restarted instance clear of its old, expiring node.
            path = f"/services/{service}/{address}@{session[0]:x}"
            with contextlib.suppress(NodeExistsError, ConnectionLoss, SessionExpiredError):
                client.create(path, ephemeral=True, makepath=True)


def watch(client: KazooClient, service: str) -> None:
    """Print the live addresses, now and at every change."""
    client.ensure_path(f"/services/{service}")

    @client.ChildrenWatch(f"/services/{service}")
    def show(names: list[str]) -> None:
        print(sorted({name.rpartition("@")[0] for name in names}), flush=True)

    signal.pause()


if __name__ == "__main__":
    hosts, command, *arguments = sys.argv[1:]
    client = KazooClient(hosts, timeout=6)
    client.start()
    {"join": join, "watch": watch}[command](client, *arguments)
