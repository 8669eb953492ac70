"""Whether a value fits an annotation."""

cimport cython

from zabfast._replicated.reader cimport blank, set_attribute

from collections import defaultdict, deque
from datetime import datetime
from typing import Annotated, Any, Literal, Union

import msgspec

from zabfast._native.cpython_internals.signals import raise_if_from_signal
from zabfast._replicated import converters, faults, hints, legacy, steady
from zabfast._replicated.faults import Hopeless, TooDeep, Unfit
from zabfast._replicated.records import is_record, record_of
from zabfast._replicated.writer import attributes_of, viewed_bytes


cdef enum:
    ANYTHING, LEAF, LITERAL, UNION, SEQUENCE, FIXED_TUPLE, MAPPING, TYPED_DICT, RECORD

cdef dict ORDINARY = steady.ORDINARY
cdef int ARGUMENT_DEPTH = faults.ARGUMENT_DEPTH


def shape_of(hint, dict known=None):
    """`known` has the shapes made so far, since an annotation may contain itself."""
    known = {} if known is None else known
    if id(hint) not in known:
        known[id(hint)] = shape = Shape.__new__(Shape)
        describe(shape, hint, known)
    return known[id(hint)]


cdef describe(Shape shape, hint, dict known):
    cls, items, constraints = hints.split(hint)
    shape.hint, shape.cls, shape.kind = hint, cls, LEAF
    if constraints:
        shape.constrained = Annotated[(cls, *constraints)]
    if cls is Any:
        shape.kind = ANYTHING
    elif cls is Literal:
        shape.kind, shape.items = LITERAL, items
        return
    elif cls is Union:
        shape.kind = UNION
    elif cls is tuple and items and Ellipsis not in items:
        shape.kind = FIXED_TUPLE
    elif cls in hints.SEQUENCES:
        shape.kind, items = SEQUENCE, items[:1] or (Any,)
    elif cls in hints.MAPPINGS:
        shape.kind, items = MAPPING, (*items, Any, Any)[:2]
    elif fields := hints.fields_of(cls):
        # A pydantic model has validated itself, by rules that its annotations do not tell.
        if not hasattr(cls, "model_fields"):
            shape.kind = TYPED_DICT if hints.is_typed_dict(cls) else RECORD
            shape.fields = {name: shape_of(each, known) for name, each in fields.items()}
    elif hints.is_typed_dict(cls):
        shape.kind, shape.fields = TYPED_DICT, {}
    if shape.kind == LEAF and not constraints:
        shape.exact = cls
    if shape.kind in (UNION, FIXED_TUPLE, SEQUENCE, MAPPING):
        shape.items = tuple([shape_of(item, known) for item in items])


@cython.final
cdef class Shape:
    def check(self, value):
        """Raises `Unfit` unless the value fits as it is."""
        self.conform(value, CHECK, 0)

    cdef conform(self, value, Effort effort, int depth):
        """The value itself if it fits, or else a converted copy."""
        if type(value) is self.exact or self.kind == ANYTHING:
            return value
        value = self.conform_inner(value, effort, depth)
        if self.constrained is not None:
            try:
                msgspec.convert(value, self.constrained)
            except msgspec.ValidationError as error:
                raise Unfit(f"breaks a constraint: {error}") from None
        return value

    cdef conform_inner(self, value, Effort effort, int depth):
        cls = type(value)
        if self.kind == UNION:
            return self.conform_union(value, effort, depth)
        if self.kind == LITERAL:
            for item in self.items:
                if type(item) is cls and item == value:
                    return value
            return self.convert(value, effort)
        if self.kind == LEAF:
            if cls is self.cls or (isinstance(value, self.cls) and is_stored_subclass(cls)):
                return value
            return self.convert(value, effort)
        if depth >= ARGUMENT_DEPTH:
            raise TooDeep(ARGUMENT_DEPTH)
        if self.kind == SEQUENCE or self.kind == FIXED_TUPLE:
            return self.conform_sequence(value, effort, depth + 1)
        if self.kind == MAPPING:
            return self.conform_mapping(value, effort, depth + 1)
        if self.kind == TYPED_DICT:
            if cls is not dict:
                return self.convert(value, effort)
            for name in [name for name in value if name not in self.fields]:
                raise Unfit(f"has an unknown key {name!r:.80}")
            for name in sorted(self.cls.__required_keys__ - value.keys()):
                raise Unfit(f"lacks the key {name!r}")
            return self.conform_fields(value, effort, depth + 1)
        if cls is not self.cls:
            return self.convert(value, effort)
        record = record_of(cls)
        found = attributes_of(value, record)
        fitted = self.conform_fields(found, effort, depth + 1)
        if fitted is found:
            return value
        if record.is_tuple:
            return tuple.__new__(cls, fitted.values())
        value = blank(record)
        for name, item in fitted.items():
            set_attribute(value, record, name, item)
        return value

    cdef conform_union(self, value, Effort effort, int depth):
        cdef Shape option
        cls = ORDINARY.get(type(value), type(value))
        # Only the options of the value's own type are tried, if it has any: nothing is converted
        # that fits already, and a mistake deep inside is not found once for each option.
        options = [
            option for option in self.items
            if option.cls is cls or option.kind in (ANYTHING, LITERAL, UNION)
            or (option.kind == TYPED_DICT and cls is dict)
        ]
        failure = None
        for option in options:
            try:
                return option.conform(value, effort if len(options) == 1 else CHECK, depth)
            except Unfit as error:
                failure = error
        if len(options) == 1 and option.kind != LITERAL:
            raise failure
        for option in self.items:
            try:
                return option.conform(value, effort, depth)
            except Hopeless:
                raise
            except Unfit:
                pass
        raise self.mismatch(value)

    cdef conform_sequence(self, value, Effort effort, int depth):
        cdef bint changed = ORDINARY.get(type(value), type(value)) is not self.cls
        cdef Py_ssize_t index = 0
        cdef Shape shape
        if changed and (effort == CHECK or not isinstance(value, hints.SEQUENCES)):
            raise self.mismatch(value)
        if self.kind == FIXED_TUPLE and len(value) != len(self.items):
            raise Unfit(f"has {len(value)} items, not {len(self.items)}")
        items = []
        try:
            for item in value:
                shape = self.items[index if self.kind == FIXED_TUPLE else 0]
                fitted = shape.conform(item, effort, depth)
                items.append(fitted)
                changed |= fitted is not item
                index += 1
        except Unfit as error:
            raise error.under(f"[{index}]")
        if not changed:
            return value
        try:
            if self.cls is deque:
                return deque(items, getattr(value, "maxlen", None))
            return self.cls(items)
        except TypeError as error:
            raise_if_from_signal(error)
            raise self.mismatch(value) from None

    cdef conform_mapping(self, value, Effort effort, int depth):
        cdef bint changed = ORDINARY.get(type(value), type(value)) is not self.cls
        cdef Shape keys = self.items[0], values = self.items[1]
        if changed and (effort == CHECK or self.cls is defaultdict or not isinstance(value, dict)):
            raise self.mismatch(value)
        pairs = {}
        try:
            for key, item in value.items():
                fitted_key = keys.conform(key, effort, depth)
                pairs[fitted_key] = fitted = values.conform(item, effort, depth)
                changed |= fitted is not item or fitted_key is not key
        except Unfit as error:
            raise error.under(f"[{key!r:.40}]")
        if not changed:
            return value
        if self.cls is defaultdict:
            return defaultdict(value.default_factory, pairs)
        return self.cls(pairs)

    cdef dict conform_fields(self, dict found, Effort effort, int depth):
        cdef dict fitted = found
        cdef Shape shape
        try:
            for name, item in found.items():
                shape = self.fields.get(name)
                if shape is not None and (new := shape.conform(item, effort, depth)) is not item:
                    fitted = found.copy() if fitted is found else fitted
                    fitted[name] = new
        except Unfit as error:
            raise error.under(f".{name}")
        return fitted

    cdef convert(self, value, Effort effort):
        if self.cls is float and type(value) is int and effort == CHECK:
            return value
        if effort == CHECK or (effort == CONVERT and (self.fields or is_record(self.cls))):
            raise self.mismatch(value)
        plain = viewed_bytes(value) if type(value) is memoryview else value
        try:
            return legacy.coerce(plain, self.hint)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise_if_from_signal(error)
            if isinstance(value, dict) and is_record(self.cls):
                raise Unfit(f"is not a valid {self.cls.__name__}: {error}") from error
            raise self.mismatch(value) from error

    cdef mismatch(self, value):
        wanted = self.hint.__name__ if isinstance(self.hint, type) else self.hint
        found = f"{value!r:.40}" if self.kind == LITERAL else f"of type {type(value).__name__}"
        return Unfit(f"is {found}, and must be {wanted}")


cdef bint is_stored_subclass(cls) except -1:
    """As `PosixPath` is of `Path`. A bool is no int here, and a datetime is no date."""
    return cls is not datetime and converters.for_class(cls) is not None
