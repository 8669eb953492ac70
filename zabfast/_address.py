"""Network addresses, as users write them: "host:port" or "[::1]:port"."""

import re

from zabfast.errors import ConfigError

_ADDRESS = re.compile(r"(?:\[([\w:.%-]{2,64})\]|([\w.-]{1,253})):(\d{1,5})", re.ASCII)


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if not match or int(match[3]) > 65535:
        raise ConfigError(f'{address!r} is not an address: write "host:port" or "[::1]:port"')
    return match[1] or match[2], int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_wildcard(address: str) -> bool:
    """Whether the address means "every interface" or "any port", and so tells others nothing."""
    host, port = split_address(address)
    return not host.strip("0.:") or not port
