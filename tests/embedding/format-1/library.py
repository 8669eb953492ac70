"""The class whose data, written by release 0.1.0, lies beside this file.

Run under that release, this file writes the data again: `python library.py`.
"""

import asyncio
import enum
import inspect
import shutil
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

import msgspec

import zabfast
from zabfast import command, query


class Kind(enum.Enum):
    BOOK = "book"


class Shelf(NamedTuple):
    room: str
    row: int


class Note(TypedDict):
    text: str


class Loan(msgspec.Struct, rename="camel", omit_defaults=True):
    due_on: date
    fine: Decimal = Decimal(0)


@dataclass
class Book:
    id: UUID
    shelf: Shelf
    added: datetime
    weight: float
    kind: Kind = Kind.BOOK
    loans: list[Loan] = field(default_factory=list)


class Library(zabfast.Replicated):
    allow_sets = True
    version: int = 0
    books: dict[int, Book] = {}
    recent: deque[tuple[int, bytes]] = deque(maxlen=3)
    rooms: Counter[str] = Counter()
    notes: OrderedDict[str, Note] = OrderedDict()
    numbers: set[int] = set()
    extra: Any = None

    @command
    def add(self, number: int, book: Book, extra: Any = None, *, note: str = "none") -> None:
        self.version += 1
        self.books[number % 7] = book
        self.recent.append((self.zxid, bytes([number])))
        self.rooms[book.shelf.room] += 1
        self.notes[note] = {"text": f"{self.time}"}
        self.numbers.add(number)
        self.extra = extra

    @query
    def show(self) -> str:
        state = {name: getattr(self, name) for name in inspect.get_annotations(Library)}
        state["notes"] = type(self.notes).__name__, [*self.notes.items()]  # whose repr varies
        return repr(state)


def config(directory):
    return zabfast.Config(1, directory, {1: "127.0.0.1:0"}, snapshot_bytes=4096)


async def write(here):
    shutil.rmtree(here / "data", ignore_errors=True)
    async with zabfast.Node(config(here / "data"), Library()) as node:
        for n in range(50):
            loans = [Loan(date(2020, 1, 1 + n % 9), Decimal(n % 2))]
            added = datetime(2020, 1, 1, n % 24, tzinfo=UTC)
            book = Book(UUID(int=n), Shelf("abc"[n % 3], n), added, n, loans=loans)
            await node.call(Library.add, n, book, {"pair": (n, None)}, note=f"n{n % 4}")
        await node.call(Library.add, 99, book, [1.5])
        assert node.stats().snapshots_taken
        (here / "state.txt").write_text(await node.read(Library.show))


if __name__ == "__main__":
    asyncio.run(write(Path(__file__).parent))
