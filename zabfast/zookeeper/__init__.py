"""A server for ZooKeeper's clients, built on the engine's public API."""

from zabfast.zookeeper.config.settings import ServerConfig
from zabfast.zookeeper.config.zoocfg import load
from zabfast.zookeeper.server import Server

__all__ = ["Server", "ServerConfig", "load"]
