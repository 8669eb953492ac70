"""Queries, results and errors between a client and a member. They travel as data.

The only classes that are built from it are those that the machine's annotations name, and errors
that are built in or that the machine's module already holds.
"""

import builtins
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, get_type_hints

import msgspec

from zabfast import errors
from zabfast._native.callers.calls import Failure
from zabfast._replicated.calls import Command, Interface
from zabfast._replicated.classes import Classes
from zabfast._replicated.faults import Incompatible, Malformed
from zabfast._replicated.schema import Schema
from zabfast._replicated.values import are_all_none, decode_value, encode_value

MAX_RESULT_BYTES = 64 << 20
_MAX_ERROR_BYTES = 1 << 10
_VALUE, _ERROR = 1, 2  # kinds of MessagePack extension
_PLAIN = frozenset((type(None), bool, int, float, str, bytes))

_encode = msgspec.msgpack.Encoder().encode


class _Error(msgspec.Struct, array_like=True, frozen=True):
    names: list[str]  # of its class and that one's bases
    text: str
    details: bytes | None  # its arguments and attributes, if they can be encoded
    cause: "_Error | None"


class Codec:
    """With no schema, it knows the built-in types alone."""

    def __init__(self, schema: Schema | None) -> None:
        self._classes = schema.classes if schema else Classes({})
        own = sys.modules.get(schema.cls.__module__) if schema else None
        self._modules = [each for each in (own, errors, builtins) if each]
        self._decode = msgspec.msgpack.Decoder(list).decode

    def encode(self, results: list[Any]) -> bytes:
        """It never raises. A result that cannot be sent becomes a `ResultLost`."""
        if are_all_none(results):
            return b""
        data = None
        if _PLAIN.issuperset(map(type, results)):
            with suppress(OverflowError, UnicodeError):  # beyond what MessagePack holds
                data = _encode(results)
        data = data or self._encode_each(results)
        if len(data) > MAX_RESULT_BYTES:
            lost = Failure(errors.ResultLost("it ran, but results are limited to 64 MiB at a time"))
            return self._encode_each(
                [it if isinstance(it, Failure | None) else lost for it in results]
            )
        return data

    def decode(self, data: bytes) -> tuple[list[Any], dict[int, Exception]]:
        """The results, and the errors that take the place of some."""
        results, failures = self._decode(data), {}
        if msgspec.msgpack.Ext in map(type, results):
            for index, each in enumerate(results):
                if type(each) is not msgspec.msgpack.Ext:
                    continue
                if each.code == _ERROR:
                    failures[index] = self._rebuild(msgspec.msgpack.decode(each.data, type=_Error))
                    continue
                try:
                    results[index] = decode_value(bytes(each.data), self._classes)
                except (Incompatible, Malformed) as error:
                    reason = f"it ran, but this client's class cannot hold the result: {error}"
                    failures[index] = errors.ResultLost(reason)
        return results, failures

    def _encode_each(self, results: list[Any]) -> bytes:
        return _encode([None if each is None else self._wrap(each) for each in results])

    def _wrap(self, result: object) -> msgspec.msgpack.Ext:
        if not isinstance(result, Failure):
            try:
                return msgspec.msgpack.Ext(_VALUE, encode_value(result, self._classes))
            except Exception as error:  # a user's converter may raise anything
                reason = f"it ran, but a client cannot be sent the result: {error}"
                result = Failure(errors.ResultLost(f"{reason}. Name its class in an annotation"))
        return msgspec.msgpack.Ext(_ERROR, _encode(self._describe(result.error, with_cause=True)))

    def _describe(self, error: BaseException, *, with_cause: bool) -> _Error:
        text, details = "", None
        with suppress(Exception):
            text = str(error)[:_MAX_ERROR_BYTES].encode(errors="replace").decode()
            details = encode_value((error.args, vars(error)), self._classes)
        cause = error.__cause__ if with_cause else None
        return _Error(
            [each.__name__ for each in type(error).__mro__],
            text,
            details if details and len(details) <= _MAX_ERROR_BYTES else None,
            self._describe(cause, with_cause=False) if cause else None,
        )

    def _rebuild(self, sent: _Error) -> Exception:
        """As the nearest of its classes that is known here. None of that class's code runs."""
        found = (vars(module).get(name) for name in sent.names for module in self._modules)
        known = (each for each in found if isinstance(each, type) and issubclass(each, Exception))
        cls = next((each for each in known if _is_bare(each)), Exception)
        error = _built_in_base(cls).__new__(cls)
        is_exact = sent.names[:1] == [cls.__name__]
        error.args = (sent.text if is_exact else f"{''.join(sent.names[:1])}: {sent.text}",)
        if is_exact and sent.details:
            with suppress(Incompatible, TypeError, ValueError):
                error.args, attributes = decode_value(sent.details, self._classes)  # type: ignore[misc]
                vars(error).update(attributes)  # type: ignore[has-type]
        error.__cause__ = self._rebuild(sent.cause) if sent.cause else None
        return error


codec_of: Callable[[Schema | None], Codec] = cache(Codec)


def _built_in_base(cls: type[Exception]) -> type[Exception]:
    return next(each for each in cls.__mro__ if each.__module__ == "builtins")


def _is_bare(cls: type[Exception]) -> bool:
    """Whether its arguments and attributes are all there is to an instance."""
    if issubclass(cls, UnicodeError | SyntaxError | ExceptionGroup):
        return cls is UnicodeError
    try:
        _built_in_base(cls).__new__(cls)
    except TypeError:  # an extension's type
        return False
    return True


class Queries:
    """A class's queries, whose calls are encoded and checked as its commands' are."""

    def __init__(self, schema: Schema) -> None:
        self._name_of = schema.interface.query_name
        self._signatures: dict[str, inspect.Signature] = {}
        commands: dict[Any, Command] = {}
        for method, name in schema.queries.items():
            function: Any = getattr(schema.cls, name, method)
            parameters = list(inspect.signature(function).parameters.values())[1:]
            if not any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
                hints = {each.name: _storable_hint(function, each.name) for each in parameters}
                commands[name] = Command(name, function, hints, 0, 0)
                self._signatures[name] = inspect.Signature(parameters)
        self._interface = Interface("", schema.classes, 0, commands, commands, {}, (), ())

    def encode(
        self, query: object, args: tuple[object, ...], kwargs: dict[str, Any]
    ) -> tuple[bytes, float | None]:
        """The call, and the timeout among `kwargs` unless it is the query's."""
        name = self._name_of(query)
        if name not in self._signatures:
            raise TypeError(
                f"{name}(): a client's query takes named arguments; pass a list or dict"
            )
        is_own = "timeout" in self._signatures[name].parameters
        timeout = None if is_own else kwargs.pop("timeout", None)
        return self._interface.encode(name, args, kwargs), timeout

    def decode(self, call: bytes) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
        try:
            name, arguments = self._interface.decode(call)
        except (Incompatible, Malformed) as error:
            reason = str(error).replace("command", "query")
            raise errors.NotCommitted(f"the cluster cannot run the query: {reason}") from None
        bound = inspect.BoundArguments(self._signatures[name], arguments)
        return name, bound.args, bound.kwargs


queries_of: Callable[[Schema], Queries] = cache(Queries)


def _storable_hint(function: Callable[..., Any], name: str) -> Any:
    """A query's annotations may be missing, or for type checkers alone."""
    try:
        hint = get_type_hints(function, include_extras=True)[name]
        Classes({name: hint})
    except (KeyError, NameError, TypeError):
        return Any
    return hint
