from typing_extensions import disjoint_base

from zabfast.zookeeper._acl import Identity

@disjoint_base
class Client:
    @property
    def identity(self) -> Identity: ...
    @property
    def session(self) -> int: ...
    def drop(self) -> None: ...
