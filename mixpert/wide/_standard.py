"""Makes the wide version of a function of `jax.numpy`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from ._making import asarray
from ._number import MultiWord, rearranged


def named(plain: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = plain.__name__
    function.__doc__ = f"JAX's `{plain.__name__}` on wide numbers."
    return function


def as_operand(x: Any) -> Any:
    """Turn a list that holds wide numbers, JAX arrays or strings into a wide array. Anything else stays."""
    leaves = jax.tree.leaves(x, lambda x: isinstance(x, MultiWord)) if isinstance(x, list | tuple) else []
    return asarray(x) if any(isinstance(own, MultiWord | Array | str) for own in leaves) else x


def _operands(plain: Callable[..., Any], args: Sequence[Any], count: int) -> list[Any]:
    if len(args) < count:
        raise TypeError(
            f"wide.{plain.__name__} takes its {'operand' if count == 1 else f'{count} operands'} by position."
        )
    return list(map(as_operand, args[:count]))


def widened(plain: Callable[..., Any], count: int = 1) -> Callable[..., Any]:
    """Widen a function whose first `count` arguments are its operands. A `dtype` is that of their words."""

    def function(*args: Any, dtype: Any = None, **options: Any) -> Any:
        operands = [x if dtype is None else asarray(x, dtype=dtype) for x in _operands(plain, args, count)]
        return MultiWord._widened(plain, operands, *args[count:], **options)

    return named(plain, function)


def moving(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Make the wide version of a function that only moves the values of its first argument."""

    def function(*args: Any, **options: Any) -> Any:
        return rearranged(lambda x: plain(x, *args[1:], **options), *_operands(plain, args, 1))

    return named(plain, function)


def joining(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Make the wide version of a function that only moves the values of a sequence of arrays."""

    def function(arrays: Sequence[Any], /, **options: Any) -> Any:
        return rearranged(lambda *words: plain(words, **options), *map(as_operand, arrays))

    return named(plain, function)
