"""A member's side of all its clients. It shares out the loop's time, and passes on results."""

from collections import deque

from zabfast._client_sessions import MAX_SESSIONS, Result, Roll
from zabfast._clients import messages as m
from zabfast._clients.guest import Guest, Tables
from zabfast._driver.machines import applies_batches
from zabfast._driver.replica import Replica
from zabfast._net.link import Link, descriptors_of
from zabfast._protocol.messages import Renew, Renewed
from zabfast._tcp.listening import Headroom, NoRoom
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated

MAX_GUESTS = 10_000
UNREAD_BYTES = 256 << 20  # of replies, for all clients together
SILENT_SECONDS = 60
_SWEEPS = 6  # in that time
_TURN_SECONDS = 0.002


async def serve(replica: Replica, machine: StateMachine | None, link: Link) -> None:
    """Serve a link that has proved a client's rights, until it closes."""
    desk = replica.clients.front = replica.clients.front or Desk(replica, machine)
    assert isinstance(desk, Desk)
    await desk.serve(link)


class Desk:
    def __init__(self, replica: Replica, machine: StateMachine | None) -> None:
        self._replica, self._machine, self._scheduler = replica, machine, replica.scheduler
        self._guests: dict[Guest, None] = {}
        hosts = m.Hosts((machine is not None) + isinstance(machine, Replicated))
        self._tables = Tables(replica, hosts, self._attend, self._why_not_open)
        self._queue: deque[Guest] = deque()
        self._spent = 0.0  # on clients, since the loop last had a turn for certain
        self._renewing: dict[int, dict[Guest, tuple[int, int]]] = {}
        self._clock = replica.scheduler.time
        self._swept = self._clock()

    @property
    def count(self) -> int:
        return len(self._guests)

    async def serve(self, link: Link) -> None:
        try:
            Headroom.CLIENTS.check(max(descriptors_of([link]), default=0))
            if len(self._guests) >= MAX_GUESTS:
                raise NoRoom(f"it has all the clients that it can take, which is {MAX_GUESTS:,}")
        except NoRoom as error:
            link.write(m.encode(m.Goodbye(str(error))))
            raise
        guest = Guest(self._replica, self._machine, self._tables, link)
        self._guests[guest] = None
        try:
            link.write(self._view(afresh=True))
            await guest.run()
        finally:
            del self._guests[guest]

    # Time. However many clients have work, the protocol runs again within a few milliseconds.

    def _attend(self, guest: Guest) -> None:
        if guest.queued:
            return
        if self._queue or self._spent > _TURN_SECONDS or self._work_for(guest):
            if not self._queue:
                self._scheduler.call_soon(self._take_turn)
            guest.wait_in_queue()
            self._queue.append(guest)

    def _take_turn(self) -> None:
        queue, self._spent = self._queue, 0.0
        for _ in range(len(queue)):
            guest = queue[0]  # it stays queued while it works, so this is the only turn that is due
            if self._work_for(guest):
                queue.rotate(-1)
            else:
                queue.popleft().queued = False
            if self._spent > _TURN_SECONDS:
                break
        if queue:
            self._scheduler.call_soon(self._take_turn)

    def _work_for(self, guest: Guest) -> bool:
        began = self._clock()
        has_more = guest.work()
        self._spent += self._clock() - began
        return has_more

    # The replica's `Front`

    def on_result(self, session: int, result: Result) -> None:
        if guest := self._tables.sessions.get(session):
            guest.on_result(result)

    def on_roll(self, zxid: int, roll: Roll) -> None:
        for session in roll.ended:
            if guest := self._tables.sessions.get(session):
                guest.on_ended()
        if roll.opened and (guest := self._tables.openings.get(roll.opened.token)):
            guest.on_opened(zxid if zxid in self._replica.client_sessions.leases else None)
        self._tables.wake_stalled()

    def on_renewed(self, reply: Renewed) -> None:
        ended = set(reply.ended)
        for guest, (session, number) in self._renewing.pop(reply.number, {}).items():
            if session not in ended:  # of an end it hears when that is applied
                guest.send(m.Alive(number))

    def on_change(self, *, afresh: bool) -> None:
        if self._tables.lacks_room != self._replica.lacks_room:
            self._tables.lacks_room, afresh = self._replica.lacks_room, True
        view = self._view(afresh=afresh)
        if afresh:
            self._renewing.clear()
        for guest in self._guests:
            guest.on_view(view, afresh=afresh)

    def on_tick(self) -> None:
        tables = self._tables
        tables.wake_stalled()
        if tables.lacks_room != self._replica.lacks_room:
            self.on_change(afresh=True)
        if tables.keepalives and self._replica.is_serving:
            number = self._replica.leases.next_number()
            batch = self._renewing[number] = tables.keepalives
            tables.keepalives = {}
            self._replica.submit(Renew(number, tuple(each[0] for each in batch.values())))
        clogged = sorted(tables.clogged, key=lambda guest: guest.unread)
        unread = sum(guest.unread for guest in clogged)
        while unread > UNREAD_BYTES:
            unread -= clogged[-1].unread
            clogged.pop().dismiss("it does not read its replies")
        if (now := self._clock()) - self._swept > SILENT_SECONDS / _SWEEPS:
            self._swept = now
            for guest in list(self._guests):
                guest.link.silent_ticks += 1
                if guest.link.silent_ticks > _SWEEPS:
                    guest.dismiss(f"it was silent, or read nothing, for {SILENT_SECONDS} s")

    def _view(self, *, afresh: bool) -> bytes:
        replica, tables = self._replica, self._tables
        cluster, timeout = replica.extent().identity.cluster, replica.config.timeout
        view = m.View(cluster, tables.hosts, timeout, replica.status(), tables.lacks_room, afresh)
        return m.encode(view)

    def _why_not_open(self) -> str | None:
        machine, replica = self._machine, self._replica
        if machine is not None and applies_batches(machine) and not machine.accepts_clients:
            return (
                f"an error in {type(machine).__name__}.apply_batch would halt every replica: let it"
                " pass over any entry that it cannot use, and set accepts_clients = True"
            )
        if not replica.takes_clients:
            return "clients can write once every member has been upgraded"
        if len(replica.client_sessions.leases) >= MAX_SESSIONS:
            return f"the cluster has its limit of {MAX_SESSIONS:,} client sessions"
        return None
