"""The replicated side of locks. An election is a lock with a value, and a registry a shared one.

A caller numbers its claims within its session. So it can repeat or withdraw one whose result it
never got. `super()` reaches `Replicated`'s own members, whose names a subclass is free to take.
"""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

from zabfast import Replicated, command, query

Ticket = tuple[int, int]  # a session, and a number of its own
GONE = -1
NO_SESSION = "a recipe's command must be called through a session"


class Leader(NamedTuple):
    value: Any
    token: int


@dataclass
class _Line:
    """A lock that nobody holds has none."""

    is_shared: bool
    holders: dict[Ticket, tuple[int, Any]]  # with a token and a value
    waiting: OrderedDict[Ticket, tuple[bool, Any]]  # with whether it would share, and a value


class Claims(Replicated):
    recipe_locks: dict[str, _Line] = {}
    recipe_claims: dict[int, dict[int, str]] = {}  # each session's locks, by number
    recipe_last_token: int = 0

    @command
    def recipe_claim(self, name: str, number: int, shared: bool, wait: bool, value: Any) -> int:
        """Gives the token, or 0 if others are ahead. A holder's repeat changes its value."""
        if (session := super().session) is None:
            raise RuntimeError(NO_SESSION)
        if (claims := self.recipe_claims.get(session)) is None:
            super().on_session_end(Claims.recipe_release_all)
            claims = self.recipe_claims[session] = {}
        ticket, line = (session, number), self.recipe_locks.get(name)
        if claims.get(number, name) != name:
            raise ValueError(f"claim {number} is for another lock")
        if line is None:
            line = self.recipe_locks[name] = _Line(shared, {}, OrderedDict())
        elif ticket in line.holders:
            token, _ = line.holders[ticket]
            line.holders[ticket] = token, value
            super().notify(name)
            return token
        elif line.waiting or not (shared and line.is_shared):
            if wait:
                claims[number], line.waiting[ticket] = name, (shared, value)
            return 0
        claims[number] = name
        return self._recipe_grant(name, line, ticket, value)

    @command
    def recipe_release(self, number: int) -> None:
        """Gives up a claim, granted or not. The next in line get the lock in this same entry."""
        session = super().session
        if session not in self.recipe_claims or number not in self.recipe_claims[session]:
            return
        ticket, name = (session, number), self.recipe_claims[session].pop(number)
        line = self.recipe_locks[name]
        if line.holders.pop(ticket, None):
            super().notify(name)
        else:
            del line.waiting[ticket]
            super().notify(ticket)
        while line.waiting:
            ticket, (shared, value) = next(iter(line.waiting.items()))
            if line.holders and not (shared and line.is_shared):
                break
            del line.waiting[ticket]
            line.is_shared = shared
            self._recipe_grant(name, line, ticket, value)
            super().notify(ticket)
        if not line.holders:
            del self.recipe_locks[name]

    @command
    def recipe_release_all(self) -> None:
        if (session := super().session) in self.recipe_claims:
            for number in reversed([*self.recipe_claims[session]]):  # so that none is granted first
                self.recipe_release(number)
            del self.recipe_claims[session]

    def _recipe_grant(self, name: str, line: _Line, ticket: Ticket, value: Any) -> int:
        # Never below the zxid, so that tokens go on growing in a cluster restored from a backup.
        token = self.recipe_last_token = max(self.recipe_last_token + 1, self.zxid)
        line.holders[ticket] = token, value
        super().notify(name)
        return token

    @query
    def recipe_token(self, session: int, number: int) -> int:
        """0 while the claim waits, and `GONE` if there is no such claim."""
        super().depends_on((session, number))
        if (name := self.recipe_claims.get(session, {}).get(number)) is None:
            return GONE
        return self.recipe_locks[name].holders.get((session, number), (0,))[0]

    @query
    def recipe_leader(self, name: str) -> Leader | None:
        return next((Leader(value, token) for token, value in self._recipe_holders(name)), None)

    @query
    def recipe_instances(self, name: str) -> dict[str, Any]:
        """Of two with one name, as after a restart, the later counts."""
        return dict(value for _, value in self._recipe_holders(name))

    def _recipe_holders(self, name: str) -> list[tuple[int, Any]]:
        super().depends_on(name)
        return [*self.recipe_locks[name].holders.values()] if name in self.recipe_locks else []
