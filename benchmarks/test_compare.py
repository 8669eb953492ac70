"""The comparison's own logic. Nothing here depends on speed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rig import jobs, report, rows
from rig.cluster import Cluster
from rig.figures import Invalid, NotInstalled
from rig.rows import Results, Row, Trial

OURS, SLOW, FAST = Trial("ours", None), Trial("slow", None, "it"), Trial("fast", None, "it")


def compare(*words, **env):
    command = [sys.executable, Path(__file__).with_name("compare.py"), *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize(
    ("figure", "target", "rival", "ratio", "met"),
    [
        ("per_s", 2, FAST, 1.5, False),
        ("per_s", 1.5, FAST, 1.5, True),
        ("p50_ms", 2, SLOW, 6, False),
        ("p50_ms", 7, SLOW, 6, True),
    ],
)
def test_the_median_is_set_against_the_peers_best(figure, target, rival, ratio, met):
    runs = {"ours": [1, 6, 100], "slow": [1], "fast": [4]}
    results = Results({name: [{figure: value} for value in each] for name, each in runs.items()})
    outcome = rows.judge(Row("row", "", OURS, [SLOW, FAST], target, figure), results)
    assert (outcome.rival, outcome.ratio, outcome.met) == (rival, ratio, met)


def test_trials_alternate_and_a_failure_leaves_no_figure():
    order = []

    def trial(name, peer=None, error=None, after=0):
        def measure(bench):
            order.append(name)
            if error and order.count(name) > after:
                raise error
            return {"per_s": 1}

        return Trial(name, measure, peer)

    good, absent = trial("good"), trial("absent", "it", NotInstalled("get it"))
    flaky = trial("flaky", error=Invalid("diverged"), after=1)
    results = rows.measure(None, [good, absent, flaky, good], runs=3)
    assert order == ["good", "absent", "flaky", "good", "flaky", "good"]
    assert results.skipped == {"it": "get it"}
    assert rows.judge(Row("row", "", flaky, target=1), results).met is None
    assert rows.judge(Row("row", "", good, [absent], 1), results).met is None


def test_a_trial_runs_once_only_if_its_first_mention_says_so():
    shared, brief = (Trial(name, lambda bench: {"per_s": 1}) for name in ("shared", "brief"))
    results = rows.measure(None, [shared, rows.once(shared), rows.once(brief)], runs=3)
    assert {name: len(runs) for name, runs in results.runs.items()} == {"shared": 3, "brief": 1}


@pytest.mark.parametrize(("second", "runs"), [(104, 2), (106, 3)])
def test_a_run_that_could_hardly_move_the_median_is_left_out(second, runs):
    values = iter([100, second, 1])
    trial = Trial("ours", lambda bench: {"per_s": next(values)})
    results = rows.measure(None, [trial], 3, [Row("row", "", trial)])
    assert len(results.runs["ours"]) == runs


def test_markdown_replaces_only_its_own_section(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("above\n<!-- wide -->\nstale\n<!-- end of wide -->\nbelow\n")
    report.write_markdown(page, "wide", [], Results(), "fresh")
    text = page.read_text()
    assert text.startswith("above\n<!-- wide -->\n")
    assert text.endswith("fresh\n\n<!-- end of wide -->\nbelow\n")
    assert "stale" not in text


def test_entries_that_were_not_applied_are_not_counted(tmp_path):
    with Cluster(tmp_path) as cluster:
        honest = cluster.run
        cluster.run = lambda id, load, laps: honest(id, load, laps=laps)._replace(entries=1001)
        with pytest.raises(Invalid, match="1000 entries applied of 1001"):
            cluster.complete(1, jobs.propose, laps=1)


def test_a_row_runs_under_a_prefix_and_names_a_missing_peer(tmp_path):
    (tmp_path / "df").symlink_to(shutil.which("df"))
    done = compare(
        *("lone", "--runs=1", "--seconds=0.1", "--json", tmp_path / "out.json"),
        ZABFAST_BENCH_PREFIX=f"""/bin/sh -c '"$@"; : > {tmp_path}/{{id}}.ended' sh""",
        PATH=str(tmp_path),  # so that there is no compiler
    )
    assert done.returncode == 0, done.stderr
    assert "Skipped ceiling, not installed: apt-get install gcc" in done.stdout
    assert len(list(tmp_path.glob("*.ended"))) == 3
    row, _ = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert row["zabfast"]["p50_ms"] > 0
    assert row["met"] is None


def test_an_unknown_row_is_refused():
    done = compare("bluk")
    assert done.returncode == 2
    assert "no row is named 'bluk'" in done.stderr
