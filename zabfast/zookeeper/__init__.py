"""A server for ZooKeeper's clients, built on the engine's public API."""

from zabfast.zookeeper.config import ServerConfig
from zabfast.zookeeper.server import Server
from zabfast.zookeeper.zoocfg import load

__all__ = ["Server", "ServerConfig", "load"]
