"""What makes an object fit to be a node's machine, and how it is brought to a version."""

import inspect

from zabfast.errors import ConfigError, Stopped
from zabfast.machine import DurableMachine, StateMachine
from zabfast.replicated import Replicated, keeper_of


def check_machine(machine: object) -> None:
    if not isinstance(machine, StateMachine):
        raise ConfigError(f"the machine must be an instance of StateMachine, not {machine!r}")
    name = type(machine).__name__
    if not _defines(machine, "apply") and not applies_batches(machine):
        raise ConfigError(f"{name} must define apply or apply_batch")
    version = machine.machine_version
    if type(version) is not int or not 0 <= version < 2**63:
        raise ConfigError(f"{name}.machine_version must be an integer from 0 up, not {version!r}")
    for method in ("apply", "apply_batch", "snapshot", "restore"):
        function = getattr(machine, method)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"{name}.{method} must be a plain function, not async")
        if inspect.isgeneratorfunction(function):
            raise ConfigError(
                f"{name}.{method} must not be a generator function, whose body runs too late."
                " For a snapshot, freeze the state first and return an iterator over that"
            )


def applies_batches(machine: StateMachine) -> bool:
    return _defines(machine, "apply_batch")


def _defines(machine: StateMachine, method: str) -> bool:
    return getattr(type(machine), method) is not getattr(StateMachine, method)


class Versioned:
    """A `Replicated` follows the version itself, and is of an older class while that is old."""

    def __init__(self, machine: StateMachine) -> None:
        self._machine = machine
        self._keeper = keeper_of(machine) if isinstance(machine, Replicated) else None
        self.name = type(machine).__name__
        self.newest = self._keeper.own.version if self._keeper else machine.machine_version

    @property
    def active(self) -> int:
        return self._keeper.version if self._keeper else self._machine.active_version

    def begin_at(self, version: int, *, restoring: bool = False) -> None:
        """With no migration: the state is empty, or is about to be restored."""
        self._runnable(version)
        if not self._keeper:
            self._machine.active_version = version
        elif not restoring:
            self._activate(version)

    def advance_to(self, version: int, zxid: int) -> None:
        if version > self.active:
            self._runnable(version)
            if isinstance(self._machine, DurableMachine):
                self._activate_durably(self._machine, version, zxid)
            else:
                self._activate(version)
            self.begin_at(version, restoring=True)

    def _activate_durably(self, machine: DurableMachine, version: int, zxid: int) -> None:
        machine.activation_zxid = zxid
        self._activate(version)
        if _defines(machine, "activate_version") and machine.last_applied() != zxid:
            raise Stopped(
                f"{self.name}.activate_version must store self.activation_zxid with its changes,"
                " as apply stores a zxid. Otherwise it would run again after a crash"
            )

    def _activate(self, version: int) -> None:
        try:
            self._machine.activate_version(version)
        except Exception as error:
            raise Stopped(f"activate_version({version}) raised {error!r}") from error

    def _runnable(self, version: int) -> int:
        if version > self.newest:
            raise Stopped(
                f"the cluster runs version {version} of {self.name}, and this code has"
                f" version {self.newest}: upgrade it"
            )
        return version
