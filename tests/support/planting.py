"""Planting a bug in the source, to see the simulator catch it."""

import inspect
import sys
import textwrap
from functools import partial

import pytest
from support.nemesis.run import simulate


def require_caught(edits, first_seed=0, by=None):
    """Each edit is (class or module, function, correct code, wrong code).

    Random histories must catch it, or for a bug that they seldom reach, the schedule `by`.
    """
    seeds = range(first_seed, first_seed + 1500)
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch, edits)
        failing = first_failing([by] if by else (partial(simulate, seed) for seed in seeds))
    assert failing is not None
    failing()  # so it was the bug that failed it


def plant(monkeypatch, edits):
    sources = {}
    for owner, name, correct, wrong in edits:
        function = vars(owner)[name]
        source = sources.get((owner, name)) or textwrap.dedent(
            inspect.getsource(getattr(function, "fget", function))
        )
        assert source.count(correct) == 1, f"{owner.__name__}.{name} has changed"
        sources[owner, name] = source.replace(correct, wrong)
    for (owner, name), source in sources.items():
        planted, module = {}, owner if inspect.ismodule(owner) else sys.modules[owner.__module__]
        exec(source, vars(module), planted)
        monkeypatch.setattr(owner, name, planted[name])


def first_failing(runs):
    for run in runs:
        try:
            run()
        except (Exception, pytest.fail.Exception) as error:
            print(f"caught by {run}: {error!r:.150}")
            return run
    return None
