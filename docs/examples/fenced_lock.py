"""A lock with a fencing token, guarding a resource that checks the token.

    python fenced_lock.py 127.0.0.1:2181 report.db "first draft"

A holder can lose the lock and not know it. It may be paused until its session expires, and a
kazoo client that keeps sending into a dead connection never reports SUSPENDED. No lock service can
prevent that, so the resource must refuse a token older than one it has seen.
"""

import contextlib
import sqlite3
import sys
from collections.abc import Iterator

from kazoo.client import KazooClient


@contextlib.contextmanager
def fenced(client: KazooClient, path: str) -> Iterator[int]:
    """Hold the lock. The token is the zxid that created its node, so it only ever grows."""
    lock = client.Lock(path)
    with lock:
        _, stat = client.get(f"{path}/{lock.node}")
        yield stat.czxid


def store(database: str, token: int, text: str) -> bool:
    """Write, unless a later holder already has. The check and the write are one statement."""
    with contextlib.closing(sqlite3.connect(database)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS report (id PRIMARY KEY, token, text)")
        written = db.execute(
            "INSERT INTO report VALUES (1, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET token = excluded.token, text = excluded.text WHERE excluded.token >= token",
            (token, text),
        )
        return written.rowcount == 1


if __name__ == "__main__":
    hosts, database, text = sys.argv[1:]
    client = KazooClient(hosts)
    client.start()
    with fenced(client, "/locks/report") as token:
        print("stored" if store(database, token, text) else "refused", "with token", token)
    client.stop()
