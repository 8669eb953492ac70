"""A ledger whose replicated state is an SQLite database, which may be larger than memory.

Run `python sqlite_ledger.py ID` for 1, 2 and 3. Type `bank alice 50` into any of them to move
money, or an empty line to see the balances. Only the bank may be overdrawn. Other programs may read
the database at any time.
"""

import json
import logging
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import zabfast

SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;  -- a power cut may undo the last transfers, but zabfast has them
    BEGIN;
    CREATE TABLE IF NOT EXISTS accounts (
        name TEXT PRIMARY KEY,
        balance INTEGER CONSTRAINT "not overdrawn" CHECK (balance >= 0 OR name = 'bank')
    );
    CREATE TABLE IF NOT EXISTS progress AS SELECT 0 AS zxid, 0 AS flushes;
    COMMIT;
"""


class Ledger(zabfast.DurableMachine):
    # A full disk or a damaged file is one replica's trouble, so it must halt that replica.
    fatal = (sqlite3.DatabaseError,)

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / "ledger.db"
        self.db = self.connect()
        self.db.executescript(SCHEMA)

    def connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, check_same_thread=False)  # used on the node's threads

    def apply(self, zxid: int, data: bytes) -> None:
        payer, payee, amount = json.loads(data)
        try:
            with self.db:  # one transaction, so the zxid and the balances never part
                self.db.execute("UPDATE progress SET zxid = ?", [zxid])
                for name, change in (str(payer), -int(amount)), (str(payee), int(amount)):
                    self.db.execute("INSERT OR IGNORE INTO accounts VALUES (?, 0)", [name])
                    self.db.execute(
                        "UPDATE accounts SET balance = balance + ? WHERE name = ?", [change, name]
                    )
        except sqlite3.IntegrityError as error:  # on every replica alike, so only the call fails
            raise ValueError(str(error)) from None

    def balances(self) -> dict[str, int]:
        return dict(self.db.execute("SELECT name, balance FROM accounts ORDER BY name"))

    def last_applied(self) -> int:
        return int(self.db.execute("SELECT zxid FROM progress").fetchone()[0])

    def flush(self) -> None:
        # A commit that syncs makes all earlier ones durable. A checkpoint would not do: a reader
        # can stop it from finishing.
        self.db.executescript("""
            PRAGMA synchronous = FULL;
            UPDATE progress SET flushes = flushes + 1;
            PRAGMA synchronous = NORMAL;
        """)

    def snapshot(self) -> Iterator[bytes]:
        frozen = self.connect()
        frozen.execute("BEGIN")
        frozen.execute("SELECT * FROM progress").fetchall()  # from now it sees no later transfer
        return self.stream(frozen)

    def stream(self, frozen: sqlite3.Connection) -> Iterator[bytes]:
        """The node runs this on a thread, while it goes on applying."""
        path = self.scratch("outgoing")
        try:
            with closing(frozen), closing(sqlite3.connect(path)) as copy:
                copy.execute("PRAGMA synchronous = OFF")
                frozen.backup(copy)
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    yield chunk
        finally:
            path.unlink(missing_ok=True)

    def restore(self, source: BinaryIO) -> None:
        path = self.scratch("incoming")
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
        with closing(sqlite3.connect(path)) as copy:
            copy.backup(self.db)  # one transaction, which neither a reader nor a crash can split
        path.unlink()
        self.db.executescript(SCHEMA)  # in case the snapshot is older than a table

    def scratch(self, name: str) -> Path:
        for leftover in self.path.parent.glob(f"{name}.db*"):
            leftover.unlink()
        return self.path.with_name(f"{name}.db")


def main(id: int) -> None:
    voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}
    # The log is cut this often only so that you can see it happen. The default is every 64 MiB.
    config = zabfast.Config(id, f"ledger/{id}", voters, snapshot_bytes=4096)
    # The database lies inside the node's directory, so that neither is kept without the other.
    with zabfast.BlockingNode(config, Ledger(Path(config.data_dir, "sqlite"))) as node:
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
