"""What can go wrong with a user's values, and the limits that they are held to."""

from collections.abc import Iterator
from typing import Self

from zabfast.errors import ZabError

ARGUMENT_DEPTH = 128
"""Far below `STATE_DEPTH`, so that a command can keep any argument inside its own containers."""
STATE_DEPTH = 1024


class Incompatible(ZabError):
    """Stored data was written by a different version of the class. It halts this replica."""


class Unavailable(Incompatible):
    """This process lacks the means to rebuild a value. Others may not, whatever their version."""


class Malformed(ValueError):
    """Bytes that no version of any class wrote."""


class TooLarge(Exception):
    """An encoding has passed the budget that it was given."""


class Unfit(TypeError):
    """A value cannot be replicated. The steps that lead to it are added as the walk unwinds."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self._steps: list[str] = []

    def under(self, step: str) -> Self:
        self._steps.append(step)
        return self

    def __repr__(self) -> str:
        return f"TypeError({str(self)!r})"

    def __str__(self) -> str:
        steps = self._steps[::-1]
        if len(steps) > 12:
            steps[8:] = ["..."]
        return f"{''.join(steps) or 'the value'} {self.args[0]}"


class Hopeless(Unfit):
    """No conversion may be tried on it."""


class TooDeep(Hopeless):
    def __init__(self, limit: int) -> None:
        super().__init__(f"is nested more than {limit} deep")


def reworded(error: BaseException | None) -> Iterator[BaseException]:
    """The errors of other code that became these faults, and in the end led to `error`."""
    while error is not None:
        if isinstance(error, Incompatible | Malformed | Unfit) and error.__cause__ is not None:
            yield error.__cause__
        error = error.__context__
