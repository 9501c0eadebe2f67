"""Flax NNX objects change in place, which a trace cannot carry. So it works on copies and returns what changed."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from flax import errors, nnx

Traced = TypeVar("Traced")
_HOLE = object()


def _is_stateful(x: object) -> bool:
    return isinstance(x, nnx.Pytree | nnx.Variable)


class _Slot(NamedTuple):
    """A variable that a function closes over, or a global that it reads."""

    value: Any
    assign: Callable[[Any], None]


def trace_with_state(
    trace_pure: Callable[..., Traced], fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Traced:
    try:
        return _trace_on_copies(trace_pure, _as_pytree(fn), args, kwargs, [])
    except errors.TraceContextError:
        # The function changes an object that it was not given.
        if not (slots := list(_slots(fn, set()))):
            raise
    return _trace_on_copies(trace_pure, _as_pytree(fn), args, kwargs, slots)


def _as_pytree(fn: Any) -> Any:
    """With a model that `fn` is bound to among its leaves."""
    if isinstance(fn, types.MethodType) and _is_stateful(fn.__self__):
        return jax.tree_util.Partial(fn.__func__, fn.__self__)
    if type(fn) is functools.partial:
        return jax.tree_util.Partial(_call, _as_pytree(fn.func), *fn.args, **fn.keywords)
    return fn


def _call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def _trace_on_copies(
    trace_pure: Callable[..., Traced], fn: Any, args: Sequence[Any], kwargs: dict[str, Any], slots: list[_Slot]
) -> Traced:
    given = args, kwargs
    held = fn, [_as_pytree(slot.value) for slot in slots]
    objects = [x for x in jax.tree.leaves((given, held), _is_stateful) if _is_stateful(x)]
    if not objects:
        return trace_pure(lambda args, kwargs: (fn(*args, **kwargs), None), given, lambda _: None)
    graph, state = nnx.split(objects, graph=True)

    def pure(state: Any, given: Any) -> tuple[Any, Any]:
        copies = nnx.merge(graph, state, copy=True)
        before = _contents(copies)
        remaining = iter(copies)
        (args, kwargs), (fn, values) = jax.tree.map(
            lambda x: next(remaining) if x is _HOLE or _is_stateful(x) else x, (given, held), is_leaf=_is_stateful
        )
        with _assigned(slots, values):
            result = fn(*args, **kwargs)
        changed = {
            path: leaf
            for path, leaf in nnx.to_flat_state(nnx.state(copies, graph=True))
            if path not in before or list(map(id, jax.tree.leaves(leaf))) != list(map(id, before[path]))
        }
        return result, nnx.from_flat_state(changed)

    without_objects = jax.tree.map(lambda x: _HOLE if _is_stateful(x) else x, given, is_leaf=_is_stateful)
    return trace_pure(pure, (state, without_objects), functools.partial(nnx.update, objects))


def _contents(objects: list[Any]) -> dict[Any, list[Any]]:
    return {path: jax.tree.leaves(leaf) for path, leaf in nnx.to_flat_state(nnx.state(objects, graph=True))}


@contextlib.contextmanager
def _assigned(slots: Sequence[_Slot], values: Sequence[Any]) -> Iterator[None]:
    try:
        for slot, value in zip(slots, values, strict=True):
            slot.assign(value)
        yield
    finally:
        for slot in slots:
            slot.assign(slot.value)


def _slots(fn: Any, seen: set[int]) -> Iterator[_Slot]:
    """Those that hold NNX objects, of `fn` and of the functions that it names."""
    fn = getattr(fn, "func", getattr(fn, "__func__", fn))
    if not isinstance(fn, types.FunctionType) or id(fn) in seen:
        return
    seen.add(id(fn))
    slots = []
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            slots.append(_Slot(cell.cell_contents, functools.partial(setattr, cell, "cell_contents")))
    if fn.__globals__.get("__name__", "").partition(".")[0] not in ("jax", "flax", "mixpert"):
        names = sorted(set(_names(fn.__code__)) & fn.__globals__.keys())
        slots += [_Slot(fn.__globals__[name], functools.partial(fn.__globals__.__setitem__, name)) for name in names]
    for slot in slots:
        if any(map(_is_stateful, jax.tree.leaves(_as_pytree(slot.value), _is_stateful))):
            yield slot
        else:
            yield from _slots(slot.value, seen)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
