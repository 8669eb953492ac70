"""What a measurement is given, and what it gives back."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The end of a key is its unit: per_s, p50_ms, p99_ms, pause_ms, resident_mb, and so on.
Figures = dict[str, float]


class NotInstalled(Exception):
    """A peer cannot run here. The message says what to install."""


class Invalid(Exception):
    """The run did not do what it was meant to measure, so it has no figure."""


@dataclass
class Bench:
    """One invocation of the comparison."""

    seconds: float
    root: Path
    cleanup: contextlib.ExitStack
    kept: dict[str, Any] = field(default_factory=dict)
    """What outlives a measurement, such as compiled drivers and warm JVMs."""

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.root) as path:
            yield Path(path)


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Invalid(otherwise)


def percentiles(seconds: Sequence[float], points: Sequence[float] = (50, 99)) -> Figures:
    ranked = sorted(seconds)
    return {f"p{p}_ms": ranked[int(len(ranked) * p / 100)] * 1e3 for p in points}
