"""A row of the comparison: a figure, what it is set against, and its target."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rig import drivers
from rig.figures import Bench, Figures, NotInstalled

_AGREEMENT = 1.05


@dataclass(frozen=True)
class Trial:
    """One measurement. Rows that name the same trial share its runs."""

    name: str
    measure: Callable[[Bench], Figures] = field(compare=False)
    peer: str | None = None
    once: bool = field(default=False, compare=False)
    """It runs one time only, however many runs the others have."""


def trial(name: str, measure: Callable[..., Figures], **options: Any) -> Trial:
    return Trial(name, partial(measure, **options))


def once(trial: Trial) -> Trial:
    return replace(trial, once=True)


def peer(name: str, *windows: int, size: int = 100) -> list[Trial]:
    return [
        Trial(
            f"{name}, {window:,} x {size:,} B",
            partial(drivers.engine, name=name, size=size, window=window),
            peer=name,
        )
        for window in windows
    ]


@dataclass(frozen=True)
class Row:
    """`target` bounds the ratio to the best of `versus`, or without those the figure itself."""

    name: str
    title: str
    trial: Trial
    versus: Sequence[Trial] = ()
    target: float | None = None
    figure: str = "per_s"

    @property
    def more_is_better(self) -> bool:
        return self.figure.endswith("per_s")


@dataclass
class Results:
    runs: dict[str, list[Figures]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """What to install, by peer."""
    failed: dict[str, str] = field(default_factory=dict)

    def median(self, trial: Trial) -> Figures:
        """Empty for a trial that was skipped, or that failed in any run."""
        if trial.name in self.failed or not (runs := self.runs.get(trial.name)):
            return {}
        return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


@dataclass(frozen=True)
class Outcome:
    row: Row
    figures: Figures
    rival: Trial | None
    rival_figures: Figures

    @property
    def ratio(self) -> float | None:
        if not (self.figures and self.rival):
            return None
        return self.figures[self.row.figure] / self.rival_figures[self.row.figure]

    @property
    def met(self) -> bool | None:
        value = self.ratio if self.row.versus else self.figures.get(self.row.figure)
        if value is None or self.row.target is None:
            return None
        return value >= self.row.target if self.row.more_is_better else value <= self.row.target


def judge(row: Row, results: Results) -> Outcome:
    rivals = {rival: figures for rival in row.versus if (figures := results.median(rival))}
    pick = max if row.more_is_better else min
    best = pick(rivals, key=lambda rival: rivals[rival][row.figure], default=None)
    return Outcome(row, results.median(row.trial), best, rivals.get(best, {}))


def _is_settled(trial: Trial, rows: Iterable[Row], results: Results, runs: int) -> bool:
    """Once most of the runs agree, the median must lie among them, whatever the rest would give."""
    done = results.runs.get(trial.name, [])
    figures = {row.figure for row in rows if trial in (row.trial, *row.versus)}
    if not figures or 2 * len(done) <= runs:
        return False
    columns = ([run[figure] for run in done] for figure in figures)
    return all(max(values) <= _AGREEMENT * min(values) for values in columns)


def measure(bench: Bench, trials: Iterable[Trial], runs: int, rows: Sequence[Row] = ()) -> Results:
    """Every trial once, then every trial again: drift in the machine's speed falls on all alike.

    Of trials with one name, the first counts. A trial ends early if its figures in `rows` settle.
    """
    results, trials = Results(), list(dict.fromkeys(trials))
    for run in range(1, runs + 1):
        for each in trials:
            if each.peer in results.skipped or each.name in results.failed:
                continue
            if (each.once and run > 1) or _is_settled(each, rows, results, runs):
                continue
            began = time.monotonic()
            try:
                figures = each.measure(bench)
            except NotInstalled as error:
                results.skipped[each.peer or each.name] = str(error)
                news = f"skipped: {error}"
            except Exception as error:  # the other rows are still worth having
                news = results.failed[each.name] = f"{type(error).__name__}: {error}"
            else:
                results.runs.setdefault(each.name, []).append(figures)
                news = "  ".join(f"{key}={value:,.3f}" for key, value in figures.items())
            took = time.monotonic() - began
            print(f"[{run}/{runs}] {each.name} ({took:.1f} s): {news}", file=sys.stderr, flush=True)
    return results
