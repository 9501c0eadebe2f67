"""Traces a function on copies of its Flax NNX objects, since a trace cannot carry their changes in place."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from flax import errors, nnx
from jax.extend import core

from .closures import named_values, with_substitutes
from .jaxprs import Jaxpr, inner_jaxprs

_HOLE = object()


def _is_stateful(x: object) -> bool:
    return isinstance(x, nnx.Pytree | nnx.Variable)


def _holds_state(x: object) -> bool:
    return any(map(_is_stateful, jax.tree.leaves(_as_pytree(x), _is_stateful)))


def trace_with_state(
    trace_pure: Callable[..., Any], fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Trace `fn`, with its updates to NNX objects as outputs.

    `trace_pure` traces a function that returns its result and its updates.
    """
    with contextlib.suppress(errors.TraceContextError):  # the function changes an object that it was not given
        return _trace_on_copies(trace_pure, fn, args, kwargs, [])
    with _with_remedy():
        return _trace_on_copies(trace_pure, fn, args, kwargs, list(named_values(fn, _holds_state)))


@contextlib.contextmanager
def _with_remedy() -> Iterator[None]:
    try:
        yield
    except errors.TraceContextError as error:
        raise errors.TraceContextError(  # type: ignore[no-untyped-call]
            "The function updates a Flax NNX object whose state cannot be carried out of the trace. Pass the object as "
            "an argument, as in emulate(lambda model, x: model(x))(model, x), and likewise to any nnx.jit around that."
        ) from error


def _as_pytree(fn: Any) -> Any:
    """Turn a model's bound method, or a partial, into a pytree that holds the model. Anything else stays."""
    if isinstance(fn, types.MethodType) and _is_stateful(fn.__self__):
        return jax.tree_util.Partial(fn.__func__, fn.__self__)
    if type(fn) is functools.partial:
        return jax.tree_util.Partial(_call, _as_pytree(fn.func), *fn.args, **fn.keywords)
    return fn


def _call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)


def _trace_on_copies(
    trace_pure: Callable[..., Any], fn: Any, args: Sequence[Any], kwargs: dict[str, Any], named: list[Any]
) -> Any:
    """Trace `fn` on copies of its NNX objects. `named` are its closed-over and global values with state."""
    given = args, kwargs
    held = _as_pytree(fn), list(map(_as_pytree, named))
    objects = [x for x in jax.tree.leaves((given, held), _is_stateful) if _is_stateful(x)]
    if not objects:
        return trace_pure(lambda args, kwargs: (fn(*args, **kwargs), None), given, lambda _: None)
    graph, before_any = nnx.split(objects, graph=True)
    outdated: list[Any] = []  # the arrays that the function replaces in the copies

    def pure(state: Any, given: Any) -> tuple[Any, Any]:
        copies = nnx.merge(graph, state, copy=True)
        before = _contents(copies)
        remaining = iter(copies)
        (args, kwargs), (own, values) = jax.tree.map(
            lambda x: next(remaining) if x is _HOLE or _is_stateful(x) else x, (given, held), is_leaf=_is_stateful
        )
        with with_substitutes(own, dict(zip(map(id, named), values, strict=True))) as on_copies:
            result = on_copies(*args, **kwargs)
        changed = {
            path: leaf
            for path, leaf in nnx.to_flat_state(nnx.state(copies, graph=True))
            if path not in before or list(map(id, jax.tree.leaves(leaf))) != list(map(id, before[path]))
        }
        originals = dict(nnx.to_flat_state(before_any))
        outdated.extend(x for path in changed for x in jax.tree.leaves(originals.get(path)))
        return result, nnx.from_flat_state(changed)

    def write_back(changed: Any) -> None:
        with _with_remedy():
            nnx.update(objects, changed)

    without_objects = jax.tree.map(lambda x: _HOLE if _is_stateful(x) else x, given, is_leaf=_is_stateful)
    program = trace_pure(pure, (before_any, without_objects), write_back)
    if named and {id(x) for x in outdated} & set(map(id, _constants(program.jaxpr))):
        raise errors.TraceContextError("It also reads the original.")  # type: ignore[no-untyped-call]
    return program


def _constants(jaxpr: Jaxpr) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    for eqn in jaxpr.eqns:
        yield from (x.val for x in eqn.invars if isinstance(x, core.Literal))
        for inner in inner_jaxprs(eqn.params).values():
            yield from _constants(inner)


def _contents(objects: list[Any]) -> dict[Any, list[Any]]:
    return {path: jax.tree.leaves(leaf) for path, leaf in nnx.to_flat_state(nnx.state(objects, graph=True))}
