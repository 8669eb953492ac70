"""Hosts and ports."""

import ipaddress

Address = tuple[str, int]
"""A host and a port, as sockets take them. An empty host means every interface."""

HOST = r"\[[0-9a-f:.]+(?:%[\w.-]+)?\]|[\w.-]+"  # a pattern


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> Address:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_wildcard(host: str) -> bool:
    try:
        return not host or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
