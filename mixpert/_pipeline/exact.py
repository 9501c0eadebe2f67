"""The exact way, for `tol=0`, double words and over 24 residues: scale each line to integers, and multiply those.

Where a tolerance allows, the lines are instead scaled and rounded as on the usual way. Nothing ever falls back.
"""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.exact import unpacked
from .._arithmetic.floats import fields, joined, real_parts, terms_by_part
from .._arithmetic.levels import BINADE, ZERO, level_above
from .._arithmetic.words import normalized
from .._backends.interface import SIDES, Backend, Operand, Scratch, Terms
from .._engines.cpu.backend import CpuBackend
from .._engines.int8.schedule import Bands, Schedule, in_bands, one_pass_ladder, or_in_one_pass
from .._engines.interface import Spanned
from .._engines.panels import in_panels, plan_panels
from .._engines.problem import Problem
from .._engines.product import exact_product
from .._schemes import Config, scheme_of
from .._schemes.common import NON_FINITE
from .angle import proven_error
from .measure import measure
from .outcome import Outcome, Product, plain_outcome
from .packing import scaled
from .span import Span, span

_SPARE_BITS = 5  # under a double word's precision. Rounding there costs each side under u**2 / 16


def exact_way(
    backend: Backend,
    problem: Problem,
    bands: Bands,
    usual: Config | None,
    a: Array,
    b: Array,
    allowed: Array | None,
) -> Product:
    """The lines are rounded as `usual` rounds them, unless the angle bound cannot prove the `allowed` level.

    The outcome `is_careful` if nothing was rounded, and its rung counts the products that INT8 units would run.
    """
    given = [real_parts(x) if problem.words == 2 else (x,) for x in (a, b)]
    run = functools.partial(_of_words, backend, problem, bands, usual, allowed)

    def on_copies() -> tuple[list[Array], Outcome]:
        return run(*(normalized(*x) if len(x) == 2 else x for x in given))

    if problem.words == 2 and isinstance(backend, CpuBackend) and bands.counts:
        # The engine reads the words where they lie, and copies would take a tenth of its time.
        are_normalized = jnp.stack([_is_normalized(backend, *x) for x in given if len(x) == 2] or [True]).all()
        words, outcome = lax.cond(are_normalized, lambda: run(*given), on_copies)
    else:
        words, outcome = on_copies()
    return joined(words), outcome


def _is_normalized(backend: Backend, high: Array, low: Array) -> Array:
    def terms(*words: Array) -> Terms:
        changes = (fields(x).bits ^ fields(y).bits for x, y in zip(words, normalized(*words), strict=True))
        return Terms({"is_changed": (functools.reduce(lax.bitwise_or, changes) << 1 != 0).astype(jnp.int32)})

    return backend.reduce(terms, [high, low], 2)["is_changed"].max() == 0


def _of_words(
    backend: Backend,
    problem: Problem,
    bands: Bands,
    usual: Config | None,
    allowed: Array | None,
    *words: Sequence[Array],
) -> tuple[list[Array], Outcome]:
    left, right = (Operand(x[0], side).with_words(x) for x, side in zip(words, SIDES, strict=True))
    keeps_subnormals = usual is None  # the usual way's measuring takes them for zeros
    # A tiny low word must not make its whole line long.
    kept_bits = 2 * (int(jnp.finfo(problem.result_type).nmant) + 1) + _SPARE_BITS if problem.words == 2 else None
    spans = [span(backend, x, kept_bits, keeps_subnormals=keeps_subnormals) for x in (left, right)]

    rounds, error, norm = jnp.bool_(usual is not None), jnp.int32(ZERO), jnp.int32(-ZERO)
    if usual is not None:
        highs = (backend.load(x.values, x.side) for x in (left, right))
        rows, columns = (scaled(backend, problem, usual, x, needs_proof=allowed is not None) for x in highs)
        if allowed is not None and rows.extremes is not None and columns.extremes is not None:
            proven = proven_error(usual, problem, rows.extremes, columns.extremes)
            rounds = proven <= allowed
            error = jnp.where(rounds, proven, error)
        by_norm = (jnp.where(rounds, x.operand.line_data[0], -ZERO) for x in (rows, columns))
        spans = [x._replace(scale=jnp.minimum(x.scale, y)) for x, y in zip(spans, by_norm, strict=True)]
        # A low word adds a roundoff to the norm, and its rounding as much again as the high word's.
        largest = scheme_of(usual).largest_norm([usual], problem.real_inner, "left").item()
        norm = jnp.where(rounds, level_above(largest * (1 + 2.0**-23) + math.sqrt(problem.real_inner) / 2), norm)

    schedule = in_bands(problem, bands, [x.lengths.max() for x in spans], usual, rounds)
    if (
        usual is None
        and one_pass_ladder(problem, bands)
        and left.values.dtype == right.values.dtype == problem.working_type == problem.result_type
    ):
        schedule = _or_in_one_pass(backend, problem, schedule, (left, right), spans)
    size = Spanned((spans[0].lengths, spans[1].lengths), norm, keeps_subnormals, schedule)
    high, *low = exact_product(backend, problem, spans[0].applied_to(left), spans[1].applied_to(right), size)

    has_non_finite = (spans[0].top == NON_FINITE).any() | (spans[1].top == NON_FINITE).any()
    high = lax.cond(
        has_non_finite, lambda x: _with_non_finite(backend, left.values, right.values, x), lambda x: x, high
    )
    outcome = plain_outcome(problem, 0)._replace(is_careful=~rounds, rung=schedule.products, error=error)
    return [high, *low], outcome


def _or_in_one_pass(
    backend: Backend, problem: Problem, schedule: Schedule, operands: Sequence[Operand], spans: Sequence[Span]
) -> Schedule:
    """One pass takes subnormal values for zeros and saturates, so neither may matter."""
    lines = (measure(backend, backend.load(x.values, x.side), False).lines() for x in operands)
    norms = [x.largest(y.norm + x.scale * BINADE) for x, y in zip(spans, lines, strict=True)]
    info = jnp.finfo(problem.result_type)
    is_normal = jnp.maximum(*(x.largest(x.scale) for x in spans)) <= -info.minexp
    is_finite = spans[0].top.max() + spans[1].top.max() + problem.real_inner.bit_length() < info.maxexp
    return or_in_one_pass(problem, schedule, norms, is_normal & is_finite)


def _with_non_finite(backend: Backend, a: Array, b: Array, result: Array) -> Array:
    """With each finite value replaced by its sign, only the non-finite terms can make an entry non-finite."""
    parts = len(real_parts(result))

    def signs(values: Array) -> list[Array]:
        own = [_sign(x) for x in real_parts(values)]
        return own + [jnp.zeros_like(own[0])] * (parts - len(own))

    def panel(left: Operand, right: Operand) -> list[Array]:
        multiply = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
        totals = terms_by_part(multiply, signs(left.values), signs(right.values))
        return [jnp.where(lax.is_finite(x), 0, x).astype(jnp.float16) for x in totals]

    panels = plan_panels(backend, a, b, Scratch(4 * parts, 4 * parts, 4 * parts**2))
    own = zip(in_panels(panel, Operand(a, "left"), Operand(b, "right"), panels), real_parts(result), strict=True)
    return joined(
        [jnp.where(total == total, jnp.where(total == 0, x, total.astype(x.dtype)), jnp.nan) for total, x in own]
    )


def _sign(values: Array) -> Array:
    x = unpacked(values)
    size = jnp.where(x.is_finite, jnp.float32(x.significand != 0), jnp.where(x.significand == 0, jnp.inf, jnp.nan))
    return jnp.where(x.negative, -size, size)
