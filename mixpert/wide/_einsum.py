"""A traced `jnp.einsum` on words. An index that only one operand has is summed first, to the nearest words."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax import lax

from .._arithmetic.floats import unit_roundoff
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words, padded
from .._jax.einsum_terms import IndexSum, grouped, makers_of, terms_of
from .._jax.sharding import placed_by_xla
from .._jax.word_primitive import bind_words
from .._jaxpr.jaxprs import Jaxpr
from .._options import WordOptions
from .._words.reductions import sum_as_product


@standard_rules()
def einsum_on_words(traced: Jaxpr, options: WordOptions, operands: Sequence[Words]) -> Words:
    jaxpr = traced.jaxpr
    makers, given = makers_of(jaxpr.eqns), dict(zip(jaxpr.invars, operands, strict=True))

    def terms(atom: Any) -> IndexSum:
        return terms_of(atom, makers, lambda _: True)

    def rounds(atom: Any) -> bool:
        return len(set((own := terms(atom)).labels)) > len(own.kept)

    def summed(own: IndexSum, words: Words) -> Words:
        lines = tuple(grouped(word, own, *([axis] for axis in range(len(own.kept)))) for word in words)
        if lines[0].shape[-1] == 1:
            return tuple(word[..., 0] for word in lines)
        return sum_as_product(options.words, lines, -1, backend=options.backend)

    def value(atom: Any) -> Words:
        if atom in given:
            return given[atom]
        if (own := terms(atom)).is_sum:
            return tuple(placed_by_xla(lambda words: summed(own, words), atom.aval, value(own.source)))
        eqn = makers[atom]
        if eqn.primitive is not lax.dot_general_p:
            return tuple(eqn.primitive.bind(word, **eqn.params) for word in value(eqn.invars[0]))
        rest = _after_sums(options, sum(map(rounds, eqn.invars)), atom.aval.dtype)
        return bind_words(value(eqn.invars[0]), value(eqn.invars[1]), rest, eqn.params)

    return padded(value(jaxpr.outvars[0]), options.words)


def _after_sums(options: WordOptions, sums: int, dtype: Any) -> WordOptions:
    """Return the options with `tol` lowered by the error of rounding so many sums to words."""
    if not sums or (options.config is not None and options.tol is None):
        return options
    if options.tol == 0:
        raise ValueError(
            "tol=0 rounds once, but on wide numbers an index that only one operand has is summed and rounded first. "
            "Leave tol out, or broadcast the other operand along that index."
        )
    lost = sums * unit_roundoff(dtype) ** options.words
    return dataclasses.replace(options, tol=(options.tolerance(dtype) - lost) / (1 + 2.0**-20))
