"""`Local` containers that commands keep, such as an index of the state.

A command may rely on one, so a replica that is restored must get it back. If a `@rebuild` method
or any other code outside commands and queries touches it, it is that code's to look after. If none
does, it is as much a result of the log as a field is, and snapshots carry it.
"""

from typing import Any

from zabfast._replicated.dispatch import Activity, Dispatcher


class Watched:
    """Takes the place of such an attribute's default in the class, and notes who uses it."""

    def __init__(self, name: str, default: object) -> None:
        self.name, self.default = name, default

    def __get__(self, machine: Dispatcher | None, owner: type) -> Any:
        if machine is None:
            return self.default
        self._note(machine)
        return vars(machine)[self.name]

    def __set__(self, machine: Dispatcher, value: object) -> None:
        self._note(machine)
        vars(machine)[self.name] = value

    def _note(self, machine: Dispatcher) -> None:
        keeper = machine._zabfast
        keeper.users[self.name] |= 1 << keeper.activity


BY_COMMANDS, FROM_OUTSIDE = 1 << Activity.COMMAND, 1 << Activity.IDLE


def is_index(users: int) -> bool:
    return users & (BY_COMMANDS | FROM_OUTSIDE) == BY_COMMANDS
