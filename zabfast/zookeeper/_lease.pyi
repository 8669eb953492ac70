from typing_extensions import disjoint_base

from zabfast.zookeeper._channel import Channel

@disjoint_base
class Leaseholder(Channel):
    @property
    def timeout(self) -> int: ...
    def sweep(self) -> None: ...
