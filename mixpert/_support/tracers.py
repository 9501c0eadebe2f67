"""What a tracer of `jit` says about its own past."""

from typing import Any

from jax import Array, lax


def maker_of(tracer: Any) -> Any:
    """The equation that has made a tracer of `jit`, with its operands as `in_tracers`. None for any other value."""
    return getattr(tracer, "parent", None)


def before_transposing(words: tuple[Array, ...]) -> tuple[tuple[Array, ...], tuple[int, ...] | None]:
    """If one transposition has just made each word: what it took, and its permutation. Else the words, and None."""
    makers = list(map(maker_of, words))
    if not all(x is not None and x.primitive is lax.transpose_p for x in makers):
        return words, None
    permutation, *others = {tuple(x.params["permutation"]) for x in makers}
    return (words, None) if others else (tuple(x.in_tracers[0] for x in makers), permutation)
