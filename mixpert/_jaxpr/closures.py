"""What a function closes over or reads as a global, and a copy of the function that reads something else there.

The user's own variables are never pointed elsewhere, since other threads may be reading them.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

_LIBRARIES = ("jax", "flax", "mixpert")  # whose globals hold no model


def named_values(fn: Any, is_wanted: Callable[[Any], bool], seen: set[int] | None = None) -> Iterator[Any]:
    """Yield the wanted values that `fn` closes over or reads as globals, and those of the functions that it names."""
    seen = set() if seen is None else seen
    if id(fn) in seen:
        return
    seen.add(id(fn))
    if isinstance(fn, functools.partial):
        inside = [fn.func, *filter(callable, fn.args)]
    elif isinstance(fn, types.MethodType):
        inside = [fn.__func__]
    elif isinstance(fn, types.FunctionType):
        inside = [*_closed_over(fn).values(), *_globals_read(fn).values()]
    else:
        return
    for value in inside:
        if is_wanted(value):
            yield value
        yield from named_values(value, is_wanted, seen)


class _Globals(dict[str, Any]):
    """The globals of a copied function: its own names first, and then the user's globals as they are at the time."""

    def __init__(self, users: dict[str, Any]) -> None:
        super().__init__({name: value for name, value in users.items() if name.startswith("__")})  # for Python itself
        self.users = users

    def __missing__(self, name: str) -> Any:
        return self.users[name]


@contextlib.contextmanager
def with_substitutes(fn: Any, substitutes: dict[int, Any]) -> Iterator[Any]:
    """Give a copy of `fn` that finds `substitutes[id(x)]` wherever `named_values` found `x`."""
    copies: dict[int, Any] = {}
    namespaces: dict[int, _Globals] = {}

    def changes(x: Any) -> bool:
        return id(x) in substitutes or any(True for _ in named_values(x, lambda y: id(y) in substitutes))

    def copied(x: Any) -> Any:
        x = substitutes.get(id(x), x)
        if id(x) in copies or not changes(x):
            return copies.get(id(x), x)
        if isinstance(x, functools.partial):
            return functools.partial(copied(x.func), *map(copied, x.args), **x.keywords)
        if isinstance(x, types.MethodType):
            return types.MethodType(copied(x.__func__), x.__self__)
        cells = {index: value for index, value in _closed_over(x).items() if changes(value)}
        names = {name: value for name, value in _globals_read(x).items() if changes(value)}
        closure = tuple(types.CellType() if i in cells else cell for i, cell in enumerate(x.__closure__ or ()))
        own = namespaces.setdefault(id(x.__globals__), _Globals(x.__globals__)) if names else x.__globals__
        copy = copies[id(x)] = types.FunctionType(x.__code__, own, x.__name__, x.__defaults__, closure)
        copy.__kwdefaults__, copy.__dict__ = x.__kwdefaults__, x.__dict__
        for index, value in cells.items():  # only now, since a function may name itself
            closure[index].cell_contents = copied(value)
        for name, value in names.items():
            own[name] = copied(value)
        return copy

    yield copied(fn) if substitutes else fn
    for own in namespaces.values():  # pass on what the function assigned to its other globals
        own.users.update({name: value for name, value in own.items() if not changes(own.users.get(name))})


def _closed_over(fn: types.FunctionType) -> dict[int, Any]:
    values = {}
    for index, cell in enumerate(fn.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            values[index] = cell.cell_contents
    return values


def _globals_read(fn: types.FunctionType) -> dict[str, Any]:
    if fn.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return {}
    return {name: fn.__globals__[name] for name in _names(fn.__code__) if name in fn.__globals__}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
