"""One application in three versions, which between them make every kind of change."""

# ruff: noqa: RUF012

from dataclasses import dataclass

from zabfast import Replicated, command, migration, query


class ShopV1(Replicated):
    machine_version = 1
    shelves: dict[str, int] = {}
    calls: int = 0
    note: str = ""

    @command
    def add(self, item: str, count: int) -> int:
        self.calls += 1
        self.shelves[item] = self.shelves.get(item, 0) + count
        return self.shelves[item]

    @command
    def clear(self) -> None:
        self.shelves.clear()

    @query
    def count(self, item: str) -> int:
        return self.shelves.get(item, 0)


class ShopV2(Replicated):
    """Renames a field and a command, removes one of each, and stops minding case."""

    machine_version = 2
    lines: dict[str, int] = {}
    calls: int = 0

    @migration
    def fold_case(self, old: ShopV1) -> None:
        for item, count in old.shelves.items():
            self.lines[item.lower()] = self.lines.get(item.lower(), 0) + count

    @command
    def stock_up(self, item: str, count: int) -> int:
        self.calls += 1
        self.lines[item.lower()] = self.lines.get(item.lower(), 0) + count
        return self.lines[item.lower()]

    add = stock_up

    @query
    def count(self, item: str) -> int:
        return self.lines.get(item.lower(), 0)


@dataclass
class Line:
    count: int
    cents: int = 0


class ShopV3(Replicated):
    """Retypes a field and an argument, and adds a field, a command and a query."""

    machine_version = 3
    lines: dict[str, Line] = {}
    calls: int = 0
    priced: set[str] = set()

    @migration
    def add_prices(self, old: ShopV2) -> None:
        self.lines = {item: Line(count) for item, count in old.lines.items()}

    @command
    def stock_up(self, item: str, count: int | str) -> int:
        self.calls += 1
        line = self.lines.setdefault(item.lower(), Line(0))
        line.count += int(count)
        return line.count

    add = stock_up

    @command
    def price(self, item: str, cents: int) -> None:
        self.lines[item].cents = cents
        self.priced.add(item)

    @query
    def count(self, item: str) -> int:
        return self.lines.get(item.lower(), Line(0)).count

    @query
    def worth(self) -> int:
        return sum(line.count * line.cents for line in self.lines.values())
