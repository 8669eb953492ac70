"""One node's part in the protocol: where events come in, and where its role changes."""

import logging
from functools import partial

from zabfast._log import log
from zabfast._protocol.admission import Admission
from zabfast._protocol.context import Context
from zabfast._protocol.election import Election
from zabfast._protocol.follower import Follower
from zabfast._protocol.leader import Leader
from zabfast._protocol.messages import Message, Notification, Testimony
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._protocol.role import Follow, Look, RoleState

ANOTHER_CLUSTER = "it belongs to another cluster"


class Peer:
    """After each event the driver calls `change_role`, and applies what is then committed.

    Frames, marks and the disk's progress go straight to `role.stream`.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self.admission = Admission(context, self._on_own_news, self._look)
        self.role = RoleState(context)  # which ignores every event, until `start`
        self.elections = 0

    def start(self, exposed: bool) -> None:
        """`exposed` says whether other machines can reach this node."""
        self.admission.start(exposed)
        self._look("starting")

    def change_role(self) -> None:
        context = self._context
        while next := (old := self.role).next:
            old.stop()
            if isinstance(next, Look):
                self.elections += 1
                if old.serving:
                    context.patience = TICKS_PER_TIMEOUT
                level = logging.INFO if old.serving else logging.DEBUG
                line = f"node {context.id} is looking for a leader: {next.reason}"
                context.driver.log_later(partial(log.log, level, line))
                self.role = Election(context, next.successor)
            elif isinstance(next, Follow):
                self.role = Follower(context, next.leader)
            else:
                self.role = Leader(context)
            self.role.start()

    # Events

    def on_link_up(self, id: int, wire: int) -> None:
        """Neither end speaks before it has weighed the other's testimony. Wire 1 has none."""
        if wire > 1:
            self.admission.testify(id)
        else:
            self._greet(id)

    def on_link_down(self, id: int) -> None:
        self._context.linked.discard(id)
        self._context.forget(id)
        self.role.on_news(id)

    def on_peer_down(self, id: int) -> None:
        """Nothing listens at its address."""
        self.admission.excuse(id)

    def on_message(self, sender: int, message: Message) -> None:
        if type(message) is Notification:
            self._hear(sender, message)
        elif type(message) is Testimony:
            self.admission.on_testimony(sender, message)
            self._greet(sender)
        elif sender in self._context.heard:
            self.role.on_message(sender, message)

    def review_place(self) -> None:
        if self.role.serving and self.role.leader in self._context.heard:
            self.admission.review_place(self._context.heard[self.role.leader].membership)

    def on_tick(self) -> None:
        self.admission.on_tick()
        if not self.role.next:
            self.role.on_tick()
        self._context.weighed.add(self._context.id)
        self._context.announce(even_if_unchanged=True)

    def _greet(self, id: int) -> None:
        if id not in self._context.linked:
            self._context.linked.add(id)
            self._context.notify([id], self._context.notification())

    def _hear(self, sender: int, news: Notification) -> None:
        context = self._context
        if self.admission.is_foreign(news.cluster):  # one of us was blank when the link opened
            context.forget(sender)
            context.links.disconnect(sender, ANOTHER_CLUSTER)
        else:
            context.hear(sender, news, is_leader=sender == self.role.leader)
            if sender in context.weighed:  # the same facts would lead to the same steps
                context.driver.trace("old news")
                return
            context.weighed.add(sender)
            self.admission.hear(sender, news)
        if 0 < self.role.epoch < context.log.identity.accepted_epoch:
            self._look("a later epoch has begun")
        else:
            self.role.on_news(sender)
        self.admission.excuse(sender)
        if sender == self.role.leader:
            self.review_place()

    def _look(self, reason: str) -> None:
        self.role.end(Look(reason))

    def _on_own_news(self) -> None:
        if not self.role.next:
            self.role.on_news(self._context.id)
