"""The primitives that only move values, and so apply word by word."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..._arithmetic.words import padded
from ..._jaxpr import jaxprs
from ..._words.window import Reach
from ..interpreter import Rule, Step
from ..plain import scatters
from ..tracing import traced_words
from ..values import Constant, Stored, Windowed, count_of, words_of

_FEWEST_WINDOWED = 1024  # with fewer values, a copy costs less than a window

MOVES = (
    *("broadcast_in_dim", "broadcast_to", "reshape", "squeeze", "transpose", "rev", "tile", "pad", "select_n"),
    *(
        "slice",
        "dynamic_slice",
        "dynamic_update_slice",
        "concatenate",
        "stack",
        "unstack",
        "split",
        "gather",
        "scatter",
    ),
    *("optimization_barrier", "device_put", "sharding_constraint", "layout_constraint", "reshard"),
    *("pvary", "pbroadcast", "ppermute", "all_gather", "all_gather_invariant", "all_to_all"),
)
# The primitives that return their operands unchanged.
MARKS = (
    *("copy", "stop_gradient", "name", "stage", "create_linear", "xla_metadata_value"),
    *("nonbatchable", "nondifferentiable_backward", "nontraceable", "announce_jaxpr"),  # Equinox's
)


def word_by_word(step: Step, params: Sequence[dict[str, Any]] = ()) -> Sequence[Any]:
    """Bind the step's primitive once for each word. `params` may hold parameters that differ for each."""
    given = step.as_words()
    count = max([len(params), 1, *(len(x) for x in given if isinstance(x, tuple))])
    operands = [padded(x, count) if isinstance(x, tuple) else (x,) * count for x in given]
    changes = params or [{}] * count
    found = [jaxprs.rebind(step.eqn, [x[k] for x in operands], step.params | own) for k, own in enumerate(changes)]
    return [
        Stored(x) if step.widens(aval) else x[0] for x, aval in zip(zip(*found, strict=True), step.results, strict=True)
    ]


def _broadcast(step: Step) -> Sequence[Any]:
    """Broadcast by only adding axes of length 1, since a tape reads such an array as it is."""
    [x], [result] = step.operands, step.results
    places = step.params["broadcast_dimensions"]
    if result.sharding.mesh.explicit_axes or list(places) != sorted(places):
        return word_by_word(step)
    if isinstance(x, Constant) or not (words := words_of(x))[0].ndim:
        return [x]
    sizes = dict(zip(places, words[0].shape, strict=True))
    return [Stored(tuple(word.reshape([sizes.get(axis, 1) for axis in range(result.ndim)]) for word in words))]


def _slice(step: Step) -> Sequence[Any]:
    [x], [source], [result] = step.operands, step.avals, step.results
    if source.size < _FEWEST_WINDOWED or not result.size or source.sharding.mesh.explicit_axes:
        return word_by_word(step)
    steps = step.params["strides"] or (1,) * source.ndim
    window = (
        Reach(start, own if size > 1 else 1, size)
        for start, own, size in zip(step.params["start_indices"], steps, result.shape, strict=True)
    )
    if not isinstance(x, Windowed) or any(
        a.start + a.size > b for a, b in zip(x.window, x.whole[0].shape, strict=True)
    ):
        return [Windowed(step.words(0), tuple(window))]
    both = (
        Reach(a.start + a.step * b.start, a.step * b.step if b.size > 1 else 1, b.size)
        for a, b in zip(x.window, window, strict=True)
    )
    return [Windowed(x.whole, tuple(both))]


def _concatenate(step: Step) -> Sequence[Any]:
    """Concatenate, or give a rotated window where the end of an axis is joined to its start, as by `jnp.roll`."""
    axis, (first, *others) = step.params["dimension"], step.operands
    if len(others) == 1 and isinstance(first, Windowed) and isinstance(second := others[0], Windowed):
        (start, stride, size), length = first.window[axis], first.whole[0].shape[axis]
        before, after = first.window[:axis], first.window[axis + 1 :]
        is_rotation = (stride, start + size) == (1, length) and second.window == (*before, (0, 1, start), *after)
        if is_rotation and list(map(id, first.whole)) == list(map(id, second.whole)):
            return [Windowed(first.whole, (*before, Reach(start, 1, length), *after))]
    return word_by_word(step)


def _gather(step: Step) -> Sequence[Any]:
    if (fill := step.params["fill_value"]) is None:
        return word_by_word(step)
    words = step.interpreter.constant(np.asarray(fill, step.results[0].dtype), step).read()
    padding = [0] * (count_of(step.operands[0]) - len(words))
    return word_by_word(step, [{"fill_value": x} for x in (*words.tolist(), *padding)])


def _scatter(step: Step) -> Sequence[Any]:
    """Scatter word by word only at unique indices. At others a device might take each word from another update."""
    if step.name == "scatter" and step.params["update_jaxpr"] is not None:
        step.refuse("a scatter that applies a function", "Apply it to x[index], and set the result.")
    if step.name == "scatter" and step.params["unique_indices"]:
        return word_by_word(step)
    return step.expand(functools.partial(scatters.scatter, step.name, step.params))


def _join(step: Step) -> Sequence[Any]:
    given = [step.interpreter.as_given(x.given) if isinstance(x, Constant) else x for x in step.operands]
    if len(given) == 1:
        return given
    words = tuple(word for x in given for word in words_of(x))
    return [Stored(words[: step.count])]


def _call_on_words(step: Step) -> Sequence[Any]:
    with traced_words(0):
        return list(map(step.interpreter.of_words, step.params["function"](*step.as_words(pads=True))))


def _iota(step: Step) -> Sequence[Any]:
    return jaxprs.rebind(step.eqn, [], step.params | {"dtype": jnp.promote_types(step.real, step.params["dtype"])})


IN_ANY_WORDS: dict[str, Rule] = {
    **dict.fromkeys(MARKS, lambda step: step.operands),
    "iota": _iota,
    "mixpert_join": _join,
    "mixpert_call_on_words": _call_on_words,
    "mixpert_stand_in": lambda step: step.operands[:1],
}
RULES: dict[str, Rule] = {
    **dict.fromkeys(MOVES, word_by_word),
    **dict.fromkeys(scatters.COMBINERS, _scatter),
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "concatenate": _concatenate,
    "gather": _gather,
}
