"""Compare overlaps with the least that a proof needs: which configuration to run, and which lines it leaves."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._arithmetic.levels import ZERO
from ..._engines.backends.interface import Backend, Terms, fusion_barrier, without_inner_jit
from ..._proof.overlap import EXACT, level_of, needed

# Most GPUs run the fallback at about this many times the cost of one INT8 product. It is the same for every device,
# since it decides bits.
FALLBACK_COST = 64

# How the unproven entries are covered.
_ROWS, _COLUMNS, _BOTH, _GIVE_UP = range(4)


class Verdict(NamedTuple):
    """The masks are (batch, lines). Repairing their lines leaves only proven entries."""

    error: Array  # the level of the largest error over `|a| |b|` among the proven entries
    rows: Array
    columns: Array
    is_complete: Array  # whether there are no such lines


@without_inner_jit
def choose_rung(backend: Backend, overlaps: Array, errors: Array, allowed: Array) -> Array:
    """The first rung that proves every row; else the first that leaves less to repair than another product would
    cost; else the last. `errors` is (rungs, batch, 1).
    """
    least = ~backend.reduce(lambda x: Terms({"least": ~x.astype(jnp.int32)}), [overlaps], 2)["least"]
    lost = _counts(backend, least < needed(errors, allowed))[0].sum(1)
    tolerated = jnp.where(lost[-1] == 0, 0, least.size // FALLBACK_COST)
    return (lost[:-1] > tolerated).sum(dtype=jnp.int32)  # a finer rung never loses more


@without_inner_jit
def judge(backend: Backend, overlaps: Array, errors: Array, allowed: Array, *, gives_up: bool) -> Verdict:
    """Cover the unproven entries by rows, by columns or by both, whichever leaves least to repair.

    For both, a row is lost if its share of them is no less than that of some column that it fails in.
    If that leaves under half of the entries and the caller `gives_up`, every row is lost. `errors` is (batch, 1).
    """
    (batch, rows, columns), least_needed = overlaps.shape, needed(errors, allowed)[:, :, None]

    def in_columns(kept_rows: Array) -> Array:
        return backend.count_under(overlaps, jnp.where(kept_rows, least_needed[:, :, 0], ZERO))

    def row_terms(overlaps: Array, least_needed: Array, rivals: Array) -> Terms:
        fails = overlaps < least_needed
        least = {
            "overlap": jnp.where(fails, EXACT, overlaps.astype(jnp.int32)),
            "rival": jnp.where(fails, rivals, rows),
        }
        return Terms({name: ~x for name, x in least.items()}, {"failures": jnp.int32(fails)})

    failures = in_columns(jnp.ones((batch, rows), bool))
    row = backend.reduce(row_terms, fusion_barrier([overlaps, least_needed, failures[:, None, :]]), 2)
    kept_rows = jnp.int64(row["failures"]) * rows < jnp.int64(~row["rival"]) * columns
    row_covers, column_covers = (row["failures"] > 0, ~kept_rows), (failures > 0, in_columns(kept_rows) > 0)

    (all_rows, some_rows), (all_columns, some_columns) = _counts(backend, *row_covers), _counts(backend, *column_covers)
    served = (rows - all_rows) * columns, rows * (columns - all_columns), (rows - some_rows) * (columns - some_columns)
    most = jnp.maximum(served[0], jnp.maximum(*served[1:]))
    best = jnp.where(served[0] == most, _ROWS, jnp.where(served[1] == most, _COLUMNS, _BOTH))
    best = jnp.where(gives_up & (2 * most.sum() < overlaps.size), _GIVE_UP, best)[:, None]
    return Verdict(
        jnp.where(best == _GIVE_UP, ZERO, errors - level_of(~row["overlap"])).max(),
        (best == _ROWS) & row_covers[0] | (best == _BOTH) & row_covers[1] | (best == _GIVE_UP),
        (best == _COLUMNS) & column_covers[0] | (best == _BOTH) & column_covers[1],
        all_rows.sum() == 0,
    )


def _counts(backend: Backend, *masks: Array) -> list[Array]:
    """How many of each mask are set along its last axis."""

    def terms(*masks: Array) -> Terms:
        return Terms(sums={str(index): x.astype(jnp.int64) for index, x in enumerate(masks)})

    return list(backend.reduce(terms, masks, masks[0].ndim - 1).values())
