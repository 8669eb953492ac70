"""Planting a bug in the source, to see the simulator catch it."""

import inspect
import sys
import textwrap
from functools import partial
from pathlib import Path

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
    if any(is_compiled(module_of(owner)) for owner, *_ in edits):
        interpret(monkeypatch)
    sources = {}
    for owner, name, correct, wrong in edits:
        owner = owner if inspect.ismodule(owner) else getattr(module_of(owner), owner.__name__)
        function = vars(owner)[name]
        source = sources.get((owner, name)) or textwrap.dedent(
            inspect.getsource(getattr(function, "fget", function))
        )
        assert source.count(correct) == 1, f"{owner.__name__}.{name} has changed"
        sources[owner, name] = source.replace(correct, wrong)
    for (owner, name), source in sources.items():
        planted = {}
        exec(source, vars(module_of(owner)), planted)
        monkeypatch.setattr(owner, name, planted[name])


def module_of(owner):
    return owner if inspect.ismodule(owner) else sys.modules[owner.__module__]


def source_of(module):
    return Path(module.__file__).with_name(module.__name__.rpartition(".")[2] + ".py")


def is_compiled(module):
    return module.__file__.endswith(".so") and source_of(module).exists()


def interpret(monkeypatch):
    """Run every compiled .py module from its source, since compiled code cannot be edited."""
    modules = [each for name, each in sys.modules.items() if name.startswith("zabfast")]
    replaced = {}
    for module in filter(is_compiled, modules):
        before, path = dict(vars(module)), source_of(module)
        for name, value in before.items():
            monkeypatch.setitem(vars(module), name, value)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        for name, value in before.items():
            if callable(value) and getattr(value, "__module__", None) == module.__name__:
                replaced[id(value)] = vars(module)[name]
    for module in modules:
        for name, value in list(vars(module).items()):
            if id(value) in replaced:
                monkeypatch.setitem(vars(module), name, replaced[id(value)])


def first_failing(runs):
    for run in runs:
        try:
            run()
        except (Exception, pytest.fail.Exception) as error:
            if str(error).startswith("Timeout"):  # pytest's own, which shows nothing
                raise
            print(f"caught by {run}: {error!r:.150}")
            return run
    return None
