"""A node's settings from environment variables: `ZABFAST_` and the setting's name."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from zabfast.errors import ConfigError

PREFIX = "ZABFAST_"
SECRETS = "secret", "old_secret", "client_secret"
_TLS = "cert", "key", "ca", "client_ca", "admins"
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _members(text: str) -> dict[int, str]:
    pairs = [item.split("=") for item in _items("=".join(map(str.strip, text.split("="))))]
    members = {int(id): address for id, address in pairs}
    if len(members) < len(pairs):
        raise ValueError("an id is listed twice")
    return members


def _zxids(text: str) -> list[int]:
    return [int(item, 0) for item in _items(text)]


_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    "id": (int, "an integer"),
    "voters": (_members, "a list such as 1=a:7001,2=b:7001, with each id once"),
    "observers": (_members, "a list such as 4=d:7001,5=e:7001, with each id once"),
    "join": (lambda text: _TRUTH[text.lower()], "true or false"),
    "skip_entries": (_zxids, "a list of zxids, such as 0x100000007"),
    "admins": (_items, "a list of names"),
}
_PARSERS_BY_TYPE: dict[object, tuple[Callable[[str], object], str]] = {
    int: (int, "an integer"),
    float: (float, "a number of seconds"),
    bool: _PARSERS["join"],
}


def variable(setting: str) -> str:
    return PREFIX + setting.upper()


def read_settings(
    types: Mapping[str, object], environ: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `types` that are set, and those of TLS. An empty variable counts as unset."""
    known = [*map(variable, (*types, *_TLS)), *(f"{variable(name)}_FILE" for name in SECRETS)]
    # Other programs use the prefix too, such as Kubernetes for a service of this name.
    for name in sorted(name for name in environ if name.startswith(PREFIX) and name not in known):
        import difflib  # large, and seldom needed

        suffixes = [each.removeprefix(PREFIX) for each in known]
        for meant in difflib.get_close_matches(name.removeprefix(PREFIX), suffixes, 1, 0.85):
            raise ConfigError(f"{name!a} is not a setting: did you mean {PREFIX}{meant}?")
    settings = {name: _read(name, kind, environ) for name, kind in types.items()}
    tls = {name: _read(name, str, environ) for name in _TLS}
    return _given(settings), _given(tls)


def read_secret(name: str, environ: Mapping[str, str]) -> bytes | None:
    value, path = environ.get(variable(name)), environ.get(f"{variable(name)}_FILE")
    if not path:
        return os.fsencode(value) if value else None
    if value:
        raise ConfigError(f"set {variable(name)} or {variable(name)}_FILE, but not both")
    try:
        secret = Path(path).read_bytes().strip()
    except OSError as error:
        raise ConfigError(f"cannot read {variable(name)}_FILE: {error}") from None
    if not secret:
        raise ConfigError(f"{path} is empty")
    return secret


def _read(name: str, kind: object, environ: Mapping[str, str]) -> object:
    if name in SECRETS:
        return read_secret(name, environ)
    if not (text := environ.get(variable(name), "").strip()):
        return None
    parse, expected = _PARSERS.get(name) or _PARSERS_BY_TYPE.get(kind) or (str, "")
    try:
        return parse(text)
    except (KeyError, ValueError):
        raise ConfigError(f"{variable(name)} must be {expected}, not {text!a}") from None


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
