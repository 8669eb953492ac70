"""Latency against throughput: a point for each number of entries in flight."""

from functools import partial
from pathlib import Path

from rig import arrays
from rig.engine import BATCHES, rate
from rig.rows import Results, Trial, peer, trial
from rig.targets import loaded, tasks


def _bulk(window: int) -> Trial:
    load = partial(arrays.bulk, window=window, callers=min(window, arrays.CALLERS))
    return trial(f"bulk, {window:,} in flight", rate, load=load, setup=BATCHES)


_WINDOWS = 1, 32, 1000, 20_000
_SERVERS = [loaded(shape) for shape in ("set:1:1", "set:8:1", "set:32:4", "set:32:32")]
_PANELS = {
    "Engine": {
        "zabfast, propose_many": [_bulk(window) for window in _WINDOWS],
        "zabfast, await propose()": [tasks(window) for window in _WINDOWS],
        "No protocol (the ceiling)": peer("ceiling", *_WINDOWS),
        "libraft": peer("libraft", *_WINDOWS),
        "hashicorp/raft": peer("hashicorp", *_WINDOWS[:3]),
        "PySyncObj (no fsync)": peer("pysyncobj", *_WINDOWS[:3]),
    },
    "Server, setData": {
        "zabfast": [ours for ours, _ in _SERVERS],
        "ZooKeeper": [theirs for _, [theirs] in _SERVERS],
    },
}
_CURVES = [curve for panel in _PANELS.values() for curve in panel.values()]

# Point by point rather than curve by curve, so that zabfast and the peers alternate.
TRIALS = [curve[point] for point in range(len(_WINDOWS)) for curve in _CURVES if point < len(curve)]


def draw(path: Path, results: Results, conditions: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(11, 4.8), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True, width_ratios=[3, 2])
    for axes, (title, curves) in zip(panels, _PANELS.items(), strict=True):
        for index, (label, trials) in enumerate(curves.items()):
            if points := [point for each in trials if (point := results.median(each))]:
                x, p50, p99 = ([at[key] for at in points] for key in ("per_s", "p50_ms", "p99_ms"))
                width = 2.5 if label.startswith("zabfast") else 1.2
                axes.plot(x, p50, "o-", color=f"C{index}", linewidth=width, label=label)
                axes.vlines(x, p50, p99, color=f"C{index}", alpha=0.4)
        axes.set(title=title, xscale="log", yscale="log", xlabel="100-byte writes a second")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", fontsize="small")
    panels[0].set_ylabel("Median latency in ms, with a line up to p99")
    figure.supxlabel(f"Three replicas on one machine: {conditions}", fontsize="small")
    figure.savefig(path, dpi=130)
