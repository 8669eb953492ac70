"""Results as a table for the terminal, as Markdown and as JSON."""

import dataclasses
import json
import os
import platform
import re
import subprocess
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rig.figures import Bench, Figures
from rig.rows import Outcome, Results

_HEADINGS = ["Row", "What", "zabfast", "p50 / p99 ms", "Against", "Its figure", "Its p50 / p99"]
_HEADINGS += ["Ratio", "Target", "Met"]
_UNITS = {"mb_per_s": " MB/s", "per_s": "/s", "_ms": " ms", "_s": " s", "_mb": " MB"}
_UNITS["_percent"] = "%"


def conditions(bench: Bench, runs: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = subprocess.check_output(["df", "--output=fstype", bench.root], text=True).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, {disk}, Linux {platform.release().partition('-')[0]}, "
        f"Python {platform.python_version()}. Medians of {runs} x {bench.seconds:g} s."
    )


def _number(value: float) -> str:
    if value >= 1e6:
        return _number(value / 1e6) + "M"
    if value >= 1e4:
        return _number(value / 1e3) + "k"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _amount(value: float | None, figure: str) -> str:
    unit = next(unit for ending, unit in _UNITS.items() if figure.endswith(ending))
    return "" if value is None else _number(value) + unit


def _latency(figures: Figures) -> str:
    return " / ".join(_number(figures[key]) for key in ("p50_ms", "p99_ms") if key in figures)


def _cells(outcome: Outcome) -> list[str]:
    row, target = outcome.row, ""
    if row.target is not None:
        bound = f"{row.target:.3g}x" if row.versus else _amount(row.target, row.figure)
        target = f"{'≥' if row.more_is_better else '≤'} {bound}"
    return [
        row.name,
        row.title,
        _amount(outcome.figures.get(row.figure), row.figure) or "no figure",
        _latency(outcome.figures),
        outcome.rival.name if outcome.rival else "not run" if row.versus else "",
        _amount(outcome.rival_figures.get(row.figure), row.figure),
        _latency(outcome.rival_figures),
        "" if outcome.ratio is None else f"{_number(outcome.ratio)}x",
        target,
        {True: "yes", False: "NO", None: ""}[outcome.met],
    ]


def _notes(results: Results, conditions: str) -> list[str]:
    skipped = [f"Skipped {name}, not installed: {how}" for name, how in results.skipped.items()]
    failed = [f"Failed: {name}: {why.splitlines()[0]}" for name, why in results.failed.items()]
    return [conditions, *skipped, *failed]


def show(outcomes: list[Outcome], results: Results, conditions: str) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 250
    table = Table(*_HEADINGS, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for outcome in outcomes:
        table.add_row(*map(Text, _cells(outcome)), style="red" if outcome.met is False else "")
    if outcomes:
        console.print(table)
    print(*_notes(results, conditions), sep="\n")


def write_markdown(
    path: Path, section: str, outcomes: list[Outcome], results: Results, conditions: str
) -> None:
    """Replace what stands between the section's markers in `path`, or else append the section."""
    lines = [_HEADINGS, ["---"] * len(_HEADINGS), *map(_cells, outcomes)]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    start, end = f"<!-- {section} -->\n", f"<!-- end of {section} -->\n"
    before, _, rest = (path.read_text() if path.exists() else "").partition(start)
    after = rest.partition(end)[2] if end in rest else rest
    body = "\n\n".join([table, *_notes(results, conditions)])
    path.write_text(f"{before}{start}\n{body}\n\n{end}{after}")


def write_json(path: Path, outcomes: list[Outcome], results: Results, conditions: str) -> None:
    rows = [
        {
            "name": each.row.name,
            "title": each.row.title,
            "figure": each.row.figure,
            "zabfast": each.figures,
            "against": each.rival and {"name": each.rival.name, **each.rival_figures},
            "ratio": each.ratio,
            "target": each.row.target,
            "met": each.met,
        }
        for each in outcomes
    ]
    whole = {"conditions": conditions, "rows": rows, **dataclasses.asdict(results)}
    path.write_text(json.dumps(whole, indent=2) + "\n")
