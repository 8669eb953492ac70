"""Fast, durable replication for Python: ZooKeeper's Zab protocol on a Cython hot path."""

from importlib import import_module
from typing import TYPE_CHECKING

from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import MAX_ENTRY_BYTES
from zabfast._protocol.messages import Role
from zabfast._replicated.converters import register_type
from zabfast._replicated.schema import Local
from zabfast.caller import Caller
from zabfast.config import Config, Tls
from zabfast.errors import (
    ApplyError,
    Compacted,
    ConfigError,
    DataDamaged,
    NotCommitted,
    OutcomeUnknown,
    ProtocolError,
    ResultLost,
    Stopped,
    ZabError,
)
from zabfast.machine import DurableMachine, StateMachine
from zabfast.node import Node
from zabfast.replicated import Call, Replicated, command, decode_call, migration, query, rebuild
from zabfast.session import Session
from zabfast.status import Distribution, PeerStatus, Stats, Status

# A plain `Node` needs no threads, uvloop or client, so these are imported when first asked for.
_ON_DEMAND = {
    "BlockingCaller": "blocking",
    "BlockingClient": "blocking_client",
    "BlockingNode": "blocking",
    "BlockingSession": "blocking",
    "Client": "client",
}

if TYPE_CHECKING:
    from zabfast.blocking import BlockingCaller, BlockingNode, BlockingSession
    from zabfast.blocking_client import BlockingClient
    from zabfast.client import Client
else:

    def __getattr__(name):
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)

    def __dir__():
        return [*globals(), *_ON_DEMAND]


__version__ = "0.2.0"

__all__ = [
    "MAX_ENTRY_BYTES",
    "ApplyError",
    "Batch",
    "BlockingCaller",
    "BlockingClient",
    "BlockingNode",
    "BlockingSession",
    "Call",
    "Caller",
    "Client",
    "Compacted",
    "Config",
    "ConfigError",
    "DataDamaged",
    "Distribution",
    "DurableMachine",
    "Local",
    "Node",
    "NotCommitted",
    "OutcomeUnknown",
    "PeerStatus",
    "ProtocolError",
    "Replicated",
    "ResultLost",
    "Role",
    "Session",
    "StateMachine",
    "Stats",
    "Status",
    "Stopped",
    "Tls",
    "ZabError",
    "command",
    "decode_call",
    "migration",
    "query",
    "rebuild",
    "register_type",
]
