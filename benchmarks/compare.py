"""Measure zabfast beside its peers. docs/performance.md gives the method.

To profile, put a command in ZABFAST_BENCH_PREFIX. It goes before each zabfast replica's own, with
{id} replaced. In a new cluster the highest id usually leads.

  ZABFAST_BENCH_PREFIX='perf record -g -o /tmp/perf.{id} --' \\
      python benchmarks/compare.py bulk --no-peers --runs 1
"""

import argparse
import contextlib
import importlib.util
import resource
import signal
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # for its support package

from rig import clients, curves, recipes, report, rows, targets, wide
from rig.figures import Bench

SETS = {
    "targets": targets.ROWS,
    "wide": wide.ROWS,
    "clients": clients.ROWS,
    "recipes": recipes.ROWS,
}


def parse() -> argparse.Namespace:
    names = {set_: dict.fromkeys(row.name for row in each) for set_, each in SETS.items()}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{set_} rows: {' '.join(each)}" for set_, each in names.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help="only these rows")
    add("--wide", action="store_true", help="the wide rows, in place of those with targets")
    add("--clients", action="store_true", help="the rows of clients, beside Valkey and etcd")
    add("--recipes", action="store_true", help="the rows of recipes, beside kazoo and Valkey")
    add("--all", action="store_true", help="every table, with one run of the wide rows")
    add("--plot", type=Path, metavar="FILE", help="latency against throughput, as PNG or SVG")
    add("--runs", type=int, default=3, help="runs to take the median of (3)")
    add("--seconds", type=float, default=3, help="length of a run, after its warm-up (3)")
    add("--no-peers", action="store_true", help="measure only zabfast")
    add("--dir", type=Path, help="where the replicas keep their data (the temporary directory)")
    add("--json", type=Path, metavar="FILE", help="write the rows and every run's figures")
    add("--markdown", type=Path, metavar="FILE", help="write the table, between its markers")
    options = parser.parse_args()
    if unknown := set(options.names).difference(*names.values()):
        parser.error(f"no row is named {min(unknown)!r}: --help lists them")
    if options.runs < 1 or not 0 < options.seconds <= 60:
        parser.error("--runs must be 1 or more, and --seconds above 0 and at most 60")
    for path in options.json, options.markdown, options.plot:
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: no such directory")
    if options.plot and options.plot.suffix not in (".png", ".svg"):
        parser.error("the plot's name must end in .png or .svg")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib: pip install '.[bench]'")
    if options.dir and not options.dir.is_dir():
        parser.error(f"{options.dir} is not a directory")
    return options


def choose(options: argparse.Namespace) -> dict[str, list[rows.Row]]:
    """The rows to measure, by the name of their table in a Markdown file."""
    if options.names:
        every = (row for each in SETS.values() for row in each)
        return {"chosen": [row for row in every if row.name in options.names]}
    asked = {name: SETS[name] for name in SETS if options.all or getattr(options, name, False)}
    return asked or ({} if options.plot else {"targets": targets.ROWS})


def trials_of(table: list[rows.Row]) -> list[rows.Trial]:
    return [trial for row in table for trial in (row.trial, *row.versus)]


def main() -> int:
    options = parse()
    tables = choose(options)
    usual = [row for name, each in tables.items() if name != "wide" for row in each]
    others = trials_of(tables.get("wide", [])) + (curves.TRIALS if options.plot else [])
    trials = trials_of(usual) + [rows.once(trial) if options.all else trial for trial in others]
    if options.no_peers:
        trials = [trial for trial in trials if not trial.peer]

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the replicas end too
    with contextlib.ExitStack() as cleanup:
        root = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=options.dir))
        bench = Bench(options.seconds, Path(root).resolve(), cleanup)
        conditions, briefly = report.conditions(bench, options.runs), report.conditions(bench, 1)
        results = rows.measure(bench, trials, options.runs, usual)

    judged = {name: [rows.judge(row, results) for row in each] for name, each in tables.items()}
    outcomes = [outcome for each in judged.values() for outcome in each]
    report.show(outcomes, results, conditions)
    if options.json:
        report.write_json(options.json, outcomes, results, conditions)
    if options.plot:
        curves.draw(options.plot, results, briefly if options.all else conditions)
    for name, each in judged.items() if options.markdown else ():
        note = briefly if options.all and name == "wide" else conditions
        report.write_markdown(options.markdown, name, each, results, note)
    return 1 if results.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
