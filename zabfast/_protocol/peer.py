"""One node's part in the protocol: what it knows of the others, and its changes of role."""

import logging

import msgspec

from zabfast._protocol.conduct import TICKS_PER_TIMEOUT, Conduct
from zabfast._protocol.election import Election
from zabfast._protocol.follower import Follower
from zabfast._protocol.leader import Leader
from zabfast._protocol.mandate import Mandate
from zabfast._protocol.messages import Message, Notification, Role
from zabfast._protocol.ports import Driver, Store

log = logging.getLogger("zabfast")


class Peer:
    """Events come in through the `on_` methods. The driver applies what is then `committed`."""

    def __init__(self, id: int, joining: bool, committed: int, store: Store, driver: Driver):
        self.id, self.store, self.driver = id, store, driver
        self.committed = committed
        self.elections = 0
        self.patience = TICKS_PER_TIMEOUT  # how long a candidacy of ours may go without progress
        self.heard: dict[int, Notification] = {}  # the latest on each live link
        self.strangers: set[int] = set()  # linked, but of another cluster
        self.promises: dict[int, int] = {}  # each node's highest acceptedEpoch since we started
        self._joining = joining
        self._links: set[int] = set()
        self._announced: Notification | None = None
        self.conduct: Conduct = Election(self, None)

    @property
    def role(self) -> Role:
        role = self.conduct.role
        if role is Role.FOLLOWING and self.id not in self.store.tail.membership.voters:
            return Role.OBSERVING
        return role

    def start(self) -> None:
        self.look("starting")

    def on_link_up(self, peer: int) -> None:
        self._links.add(peer)
        self.driver.send(peer, self.notification())

    def on_link_down(self, peer: int) -> None:
        self._links.discard(peer)
        self.strangers.discard(peer)
        self.heard.pop(peer, None)
        self.conduct.on_news(peer)

    def on_message(self, sender: int, message: Message) -> None:
        if type(message) is Notification:
            self._hear(sender, message)
            self.conduct.on_news(sender)
        elif sender in self.heard:
            self.conduct.on_message(sender, message)

    def on_durable(self) -> None:
        """The disk, or the machine, has made progress."""
        store = self.store
        applied = store.applied.zxid
        # A machine too slow for the ring holds back our acks, or the log would grow for ever.
        if applied >= self.committed or applied >= store.cached_after:
            self.conduct.on_durable()

    def on_tick(self) -> None:
        self.conduct.on_tick()
        self.announce(even_if_unchanged=True)

    def look(self, reason: str, successor: int | None = None) -> None:
        log.log(
            logging.INFO if self.conduct.serving else logging.DEBUG,
            "node %d is looking for a leader: %s",
            self.id,
            reason,
        )
        self.elections += 1
        if self.conduct.serving:
            self.patience = TICKS_PER_TIMEOUT
        self.conduct.stop()
        self.conduct = Election(self, successor)
        self.announce()  # ends our sessions, even if the next role follows at once
        self.conduct.start()

    def follow(self, leader: int) -> None:
        self.conduct = Follower(self, leader, self.driver.random_id())
        self.announce()
        self.conduct.start()

    def lead(self, mandate: Mandate) -> None:
        self.conduct = Leader(self, mandate)
        self.conduct.start()

    def notification(self) -> Notification:
        state, tail = self.store.state, self.store.tail
        return Notification(
            self.role,
            self.conduct.vote,
            state.cluster,
            state.accepted_epoch,
            state.current_epoch,
            tail.zxid,
            self.store.applied.zxid,
            state.trusted,
            state.damaged,
            self._joining or any(each.has_entries for each in self.heard.values()),
            tail.membership,
            **self.conduct.claims(),
        )

    def announce(self, *, even_if_unchanged: bool = False) -> None:
        notification = self.notification()
        if even_if_unchanged or notification != self._announced:
            self._announced = notification
            for peer in self._links:
                self.driver.send(peer, notification)

    def _hear(self, sender: int, news: Notification) -> None:
        cluster = self.store.state.cluster
        self.strangers.discard(sender)
        if cluster and news.cluster not in (0, cluster):
            me = self.notification()
            if me.has_entries and (news.has_entries or news.role is Role.LEADING):
                self.strangers.add(sender)
                self.heard.pop(sender, None)
                return
            news = _discount_foreign(news, me)
        self.heard[sender] = news
        self.promises[sender] = max(self.promises.get(sender, 0), news.accepted_epoch)


def _discount_foreign(news: Notification, me: Notification) -> Notification:
    """Between two clusters, entries outrank any epoch, and trust earned in one does not carry."""
    epoch = news.current_epoch
    if me.has_entries:
        epoch = 0
    elif news.logged:
        epoch = max(epoch, me.current_epoch)
    return msgspec.structs.replace(news, current_epoch=epoch, trusted=news.trusted and news.blank)
