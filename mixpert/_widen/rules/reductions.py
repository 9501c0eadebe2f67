"""The primitives that combine or order values along axes, on one device or across several."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from ..._arithmetic.words import Words, order_keys, padded, parts_of
from ..._jax.ieee import needing_ieee
from ..._words import reductions
from ..interpreter import Rule, Step, as_value
from ..plain import folds
from ..values import Stored


def _negated(x: Words) -> Words:
    return tuple(-word for word in x)


_REDUCTIONS: dict[str, Callable[[int, Words, Sequence[int]], Words]] = {
    "sum": reductions.exact_sum,
    "prod": reductions.product_along,
    "max": lambda _, x, axes: reductions.largest(x, axes),
    "min": lambda _, x, axes: _negated(reductions.largest(_negated(x), axes)),
}


def _reduce(kind: str, step: Step) -> Sequence[Any]:
    axes = tuple(step.params["axes"])
    return [Stored(_REDUCTIONS[kind](step.count, step.words(0), axes))] if axes else step.operands


def _index_of_extreme(step: Step) -> Sequence[Any]:
    x = step.words(0) if step.name == "argmax" else _negated(step.words(0))
    return [reductions.place_of_largest(x, step.params["axes"]).astype(step.params["index_dtype"])]


def _running_sums(step: Step) -> Sequence[Any]:
    axis = step.params["axis"]

    def in_order(x: Words) -> Words:
        return tuple(lax.rev(word, [axis]) for word in x) if step.params["reverse"] else x

    return [Stored(in_order(reductions.running_sums(padded(in_order(step.words(0)), step.count), axis)))]


def _sort(step: Step) -> Sequence[Any]:
    given, keys = step.as_words(), []
    for x in given[: step.params["num_keys"]]:
        keys += (
            [key for part in parts_of(lax.stop_gradient(x)) for key in order_keys((needing_ieee(part[0]), *part[1:]))]
            if isinstance(x, tuple)
            else [x]
        )
    carried = [word for x in given for word in (x if isinstance(x, tuple) else (x,))]
    found = iter(lax.sort([*keys, *carried], step.params["dimension"], num_keys=len(keys))[len(keys) :])
    return [as_value(tuple(next(found) for _ in x) if isinstance(x, tuple) else next(found)) for x in given]


def _across_devices(kind: str, step: Step) -> Sequence[Any]:
    """Reduce across devices. Each gathers the words of all, and combines them in the same way."""
    names = tuple(x for x in step.params["axes"] if not isinstance(x, int))
    axes = (0, *(x + 1 for x in step.params["axes"] if isinstance(x, int)))
    groups = step.params.get("axis_index_groups")
    options = {"axis_index_groups": groups} if groups else {"to": "invarying"}
    gathered = tuple(lax.all_gather(x, names, **options) if names else x[None] for x in step.words(0))
    return [Stored(_REDUCTIONS[kind](step.count, gathered, axes))]


def _fold(function: Callable[..., Any], step: Step) -> Sequence[Any]:
    return step.expand(functools.partial(function, step.params, step.results))


RULES: dict[str, Rule] = {
    **{f"reduce_{kind}": functools.partial(_reduce, kind) for kind in _REDUCTIONS},
    **{f"p{kind}": functools.partial(_across_devices, kind) for kind in ("sum", "max", "min")},
    **{name: functools.partial(_fold, own) for name, own in folds.FUNCTIONS.items()},
    "psum_invariant": functools.partial(_across_devices, "sum"),
    "argmax": _index_of_extreme,
    "argmin": _index_of_extreme,
    "cumsum": _running_sums,
    "sort": _sort,
}
