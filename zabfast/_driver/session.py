"""Which session this run of this node writes under, as the applied log has it."""

from zabfast._driver.backlog import Backlog
from zabfast._summary import LogSummary, Opening


class OwnSession:
    """It follows the log as that is applied, so it sees every frame of a session before its end."""

    def __init__(self, opening: Opening, backlog: Backlog) -> None:
        self._opening, self._backlog = opening, backlog
        self.all: set[int] = set()  # that this run has had

    def follow(self, applied: LogSummary) -> None:
        session = applied.session_of(self._opening)
        if session:
            self.all.add(session)
        self._backlog.use_session(session)

    def skip_to(self, snapshot: LogSummary) -> None:
        session, opening = self._backlog.session, self._opening
        if session == opening.token:
            self._backlog.skip(snapshot.format_1_last(opening.owner, session))
        elif session:
            self._backlog.skip(snapshot.sequences.get(session))
        self.follow(snapshot)
