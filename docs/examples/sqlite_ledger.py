"""A ledger whose replicated state is an SQLite database, which may be larger than memory.

Run `python sqlite_ledger.py ID` for 1, 2 and 3. Type `bank alice 50` into any of them to move
money, or an empty line to see the balances. Only the bank may be overdrawn.
"""

import json
import logging
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import zabfast

SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;  -- zabfast's log is what makes a write durable
    CREATE TABLE IF NOT EXISTS accounts (
        name TEXT PRIMARY KEY,
        balance INTEGER CONSTRAINT "not overdrawn" CHECK (balance >= 0 OR name = 'bank')
    );
"""


class Ledger(zabfast.StateMachine):
    # A full disk is one replica's trouble, so it must halt that replica. An overdraft raises
    # IntegrityError on every replica alike, and only fails that call.
    fatal = (sqlite3.OperationalError,)

    def __init__(self, scratch: Path) -> None:
        """`scratch` is an empty directory: the node rebuilds the database at each start."""
        self.path = scratch / "ledger.db"
        self.connect()

    def connect(self) -> None:
        self.db = sqlite3.connect(self.path, check_same_thread=False)  # used on the node's thread
        self.db.executescript(SCHEMA)

    def apply(self, zxid: int, data: bytes) -> None:
        payer, payee, amount = json.loads(data)
        with self.db:  # one transaction, undone if it raises
            for name, change in (payer, -amount), (payee, amount):
                self.db.execute("INSERT OR IGNORE INTO accounts VALUES (?, 0)", [name])
                self.db.execute(
                    "UPDATE accounts SET balance = balance + ? WHERE name = ?", [change, name]
                )

    def balances(self) -> dict[str, int]:
        return dict(self.db.execute("SELECT name, balance FROM accounts ORDER BY name"))

    def snapshot(self) -> Iterator[bytes]:
        # With checkpoints off, later transfers go to SQLite's WAL and the main file stays as it
        # is now, so the node can copy it a chunk at a time while it applies them.
        self.db.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA wal_autocheckpoint = 0")
        return self.stream(self.path.open("rb"))

    def stream(self, frozen: BinaryIO) -> Iterator[bytes]:
        try:
            while chunk := frozen.read(1 << 20):
                yield chunk
        finally:
            frozen.close()
            self.db.execute("PRAGMA wal_autocheckpoint = 1000")

    def restore(self, source: BinaryIO) -> None:
        self.db.close()
        self.path.unlink()
        with self.path.open("wb") as file:
            shutil.copyfileobj(source, file)
        self.connect()


def main(id: int) -> None:
    voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}
    # Snapshots come this often only so that you can see some. The default is every 64 MiB.
    config = zabfast.Config(id, f"ledger/{id}", voters, snapshot_bytes=4096)
    with (
        tempfile.TemporaryDirectory() as scratch,
        zabfast.BlockingNode(config, Ledger(Path(scratch))) as node,
    ):
        for line in sys.stdin:
            try:
                print(answer(node, line.split()), flush=True)
            except zabfast.ZabError as error:
                print(f"{type(error).__name__}: {error}", flush=True)


def answer(node: zabfast.BlockingNode[Ledger], words: list[str]) -> str:
    match words:
        case []:
            node.sync()  # now the local database has every transfer acknowledged anywhere
            return json.dumps(node.inspect(Ledger.balances))
        case [payer, payee, amount] if amount.isdecimal():
            node.propose(json.dumps([payer, payee, int(amount)]).encode())
            return "done"
    return "type PAYER PAYEE AMOUNT, or nothing"


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main(int(sys.argv[1]))
