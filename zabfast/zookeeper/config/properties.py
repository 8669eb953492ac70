"""Typed values from a Java properties file, with errors that name the key."""

import re
from pathlib import Path

import javaproperties

from zabfast import ConfigError


def read_text(path: Path) -> str:
    """The text of a small file. Bytes that are not UTF-8 survive, as in comments and paths."""
    try:
        return path.read_text("utf-8-sig", "surrogateescape")
    except OSError as error:
        raise ConfigError(f"cannot read {str(path)!r}: {error.strerror}") from None


def parse_number(name: str, text: str, low: int = 0, high: int = 2**31 - 1) -> int:
    if re.fullmatch(r"[+-]?[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}", text):
        number = int(text, 16 if "x" in text.lower() else 10)
        if low <= number <= high:
            return number
    raise ConfigError(f"{name} must be a whole number from {low} to {high}, not {text!r}")


class Properties:
    """Each key is taken once, so what is left at the end is what nothing understood."""

    def __init__(self, path: Path) -> None:
        try:
            pairs = javaproperties.loads(read_text(path))
        except javaproperties.InvalidUEscapeError as error:
            raise ConfigError(f"{str(error)!r}: a backslash must be written twice") from None
        # ZooKeeper's manual gives many keys under their JVM property names.
        self.left = {key.removeprefix("zookeeper."): value.strip() for key, value in pairs.items()}

    def verbatim(self, key: str) -> str:
        # Passing over a miscased clientPortAddress, say, would open the port to every network.
        for other in self.left:
            if other != key and other.lower() == key.lower():
                raise ConfigError(f"keys are case-sensitive: write {key}, not {other!r}")
        return self.left.pop(key, "")

    def text(self, key: str, default: str = "") -> str:
        text = self.verbatim(key)
        if re.search(r"""^["']|\s#""", text):
            raise ConfigError(f"{key} is {text!r}: a value takes no quotes and no comment after it")
        return text or default

    def number(self, key: str, low: int = 0, high: int = 2**31 - 1) -> int | None:
        text = self.text(key)
        return parse_number(key, text, low, high) if text else None

    def choice(self, key: str, *choices: str) -> str:
        """One of `choices`, in any case. The first is the default."""
        text = self.text(key, choices[0])
        if text.lower() not in choices:
            raise ConfigError(f"{key} must be {' or '.join(choices)}, not {text!r}")
        return text.lower()

    def flag(self, key: str, default: bool = False) -> bool:
        choices = ("true", "false") if default else ("false", "true")
        return self.choice(key, *choices) == "true"

    def words(self, key: str) -> list[str]:
        return self.text(key).replace(",", " ").split()

    def path(self, key: str) -> Path | None:
        text = self.text(key)
        if "\0" in text:
            raise ConfigError(f"{key} is not a path: {text!r}")
        return Path(text) if text else None

    def prefixed(self, prefix: str) -> dict[str, str]:
        return {key: self.left.pop(key) for key in list(self.left) if key.startswith(prefix)}
