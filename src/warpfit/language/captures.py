"""The Python state that compiled code has baked in, so that the next call notices a change to it."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Hashable, Mapping, MutableSequence, Set, ValuesView
from dataclasses import dataclass, fields
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from warpfit.errors import CompileError
from warpfit.ir.types import DType
from warpfit.language.tables import MOST_BYTES
from warpfit.plan import Chip

ABSENT = object()

_IMMUTABLE = (int, float, str, tuple, range, DType, Chip, np.generic, np.dtype)
_FIXED_ITEMS = (tuple, frozenset, partial)
_COMPOUND = (*_FIXED_ITEMS, Mapping, MutableSequence, Set, ValuesView)
_SETTLED_PACKAGES = ("warpfit", "numpy", "math", "operator", "builtins")


def same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is type(other) and isinstance(one, tuple):  # made afresh at each call, of the same items
        each, length = tuple.__iter__, tuple.__len__
        return length(one) == length(other) and all(map(same, each(one), each(other)))
    return bool(fingerprint(one) == fingerprint(other))


def fingerprint(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Equal only for values that compile alike, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    if value is None or isinstance(value, (int, str)):
        return type(value), value
    if isinstance(value, (float, complex, np.generic)):
        return type(value), np.asarray(value).tobytes()
    if id(value) not in within and (parts := _parts(value)) is not None:
        within += (id(value),)
        return type(value), *[fingerprint(part, within) for part in parts]
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return type(value), value


class _Identity:
    """Holds the object, so that no other can take its address."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _parts(value: Any) -> tuple[Any, ...] | None:
    """Of a value that is no more than its parts. A lambda is one, so making it again compiles nothing."""
    if isinstance(value, FunctionType):
        cells = map(_held_by, value.__closure__ or ())
        text = _Identity(value.__code__), _Identity(value.__globals__)
        return *text, value.__defaults__, value.__kwdefaults__, vars(value), *cells
    if isinstance(value, _COMPOUND):
        return _items(value)
    options = getattr(type(value), "__dataclass_params__", None)
    if options and options.frozen and options.eq and not is_settled(type(value).__module__):
        return tuple(getattr(value, field.name) for field in fields(value))
    return None


def _items(container: Any) -> tuple[Any, ...]:
    if isinstance(container, partial):
        return container.func, container.args, container.keywords
    if isinstance(container, tuple):
        return tuple.__getitem__(container, slice(None))
    return (*container, *container.values()) if isinstance(container, Mapping) else tuple(container)


def _held_by(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


@dataclass(frozen=True)
class Global:
    namespace: dict[str, Any]
    name: str
    value: Any  # ABSENT where the name means a builtin

    def holds(self) -> bool:
        return same(self.namespace.get(self.name, ABSENT), self.value)


@dataclass(frozen=True)
class Attribute:
    owner: Any
    name: str
    value: Any

    def holds(self) -> bool:
        try:
            return same(getattr(self.owner, self.name, ABSENT), self.value)
        except ValueError:  # an emptied cell
            return False


@dataclass(frozen=True)
class Contents:
    container: Any
    items: tuple[Any, ...]

    def holds(self) -> bool:
        now = _items(self.container)
        return len(now) == len(self.items) and (
            all(map(operator.is_, now, self.items)) or same(now, self.items)
        )


@dataclass(frozen=True)
class Elements:
    array: Any
    snapshot: tuple[Any, ...]

    def holds(self) -> bool:
        return _snapshot(self.array) == self.snapshot


def _snapshot(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


@dataclass(frozen=True)
class Result:
    """Of a computation that may read any state. Only doing it again can tell."""

    call: Callable[[], Any]
    state: Any

    def holds(self) -> bool:
        try:
            return bool(_state(self.call()) == self.state)
        except Exception:  # compiling again will report it
            return False


def _state(value: Any) -> Any:
    """Like a fingerprint, but equal for two objects that were made alike."""
    plain = fingerprint(value) == (type(value), value) and not callable(value) and hasattr(value, "__dict__")
    return (type(value), fingerprint(vars(value))) if plain else fingerprint(value)


Fact = Global | Attribute | Contents | Elements | Result


class Captures:
    """Reads Python's state for the compiler, and notes each fact that the code then depends on."""

    def __init__(self) -> None:
        self.facts: dict[Hashable, Fact] = {}

    def changed(self) -> bool:
        return not all(fact.holds() for fact in self.facts.values())

    def absorb(self, other: Captures) -> None:
        self.facts = other.facts | self.facts  # a new dictionary: another thread may be in `changed`

    def function(self, function: FunctionType) -> None:
        """Notebooks reload a helper by swapping its code and its defaults."""
        if not is_settled(function.__globals__.get("__name__")):
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self.attribute(function, name)

    def free_name(self, function: FunctionType, name: str) -> Any:
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            if _held_by(cell) is ABSENT:
                raise CompileError(f"{name} has no value yet; assign it before the first call")
            return self.attribute(cell, "cell_contents")
        namespace = function.__globals__
        value = namespace.get(name, ABSENT)
        if not is_settled(namespace.get("__name__")):
            self.facts[id(namespace), name] = Global(namespace, name, self.contents(value))
        if value is ABSENT and (value := getattr(builtins, name, ABSENT)) is ABSENT:
            raise CompileError(f"{name} is not defined; check its spelling or import it")
        # Wrapped, it is called now, where a bare method would be inlined.
        return staticmethod(self.attribute) if value is getattr else value

    def attribute(self, owner: Any, name: str, *default: Any) -> Any:
        """`getattr`, watched."""
        value = getattr(owner, name, *default)
        if isinstance(owner, tuple) and name not in getattr(owner, "_fields", ()):
            if type(owner) is not tuple and not is_settled(type(owner).__module__):
                self.attribute(type(owner), name, None)  # a named tuple's method or constant
        elif not (isinstance(owner, _IMMUTABLE) or _is_settled_namespace(owner)):
            self.facts[id(owner), name] = Attribute(owner, name, value if hasattr(owner, name) else ABSENT)
        return self.contents(value)

    def _watch_elements(self, array: Any) -> None:
        if array.nbytes <= MOST_BYTES and id(array) not in self.facts:  # a larger one is refused
            self.facts[id(array)] = Elements(array, _snapshot(array))

    def result(self, call: Callable[[], Any], value: Any) -> None:
        self.facts[call] = Result(call, _state(value))

    def contents(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            self._watch_elements(value)
        if isinstance(value, _COMPOUND) and id(value) not in self.facts:
            items = _items(value)
            if not isinstance(value, _FIXED_ITEMS):
                self.facts[id(value)] = Contents(value, items)
            for item in items:
                self.contents(item)
        return value


def _is_settled_namespace(owner: Any) -> bool:
    if isinstance(owner, type):
        return issubclass(owner, tuple) and is_settled(owner.__module__)
    return isinstance(owner, ModuleType) and is_settled(owner.__name__)


def is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "warpfit"


def is_settled(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _SETTLED_PACKAGES
