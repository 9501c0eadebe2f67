"""The usual way: measure, check the angle bound, pack, multiply and rebuild, in one fixed configuration."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from .._backends.interface import Side
from .._engines.interface import Fitted
from .._engines.product import engine_for, exact_product
from .._schemes import Config
from .angle import proven_error
from .balance import opposite
from .outcome import USUAL_RUNG, Product, plain_outcome
from .packing import Packing, Scaled, scaled
from .setup import Setup


def usual_way(
    setup: Setup,
    config: Config,
    a: Array,
    b: Array,
    packing: Packing | None,
    allowed: Array,
    otherwise: Callable[..., Product],
) -> Product:
    """`allowed` is the level of the error, before the final rounding, that keeps `tol`.

    `otherwise` gets the tops of the rows and of the columns, where they were measured with no offsets.
    """
    problem, backend = setup.problem, setup.backend
    size = Fitted([config], is_direct=setup.is_direct)

    def measured(values: Array, side: Side) -> Scaled:
        if packing is not None and packing.side == side:
            return packing.applied_to(engine_for(backend, problem, size), values)
        operand = backend.load(values, side, None if packing is None else opposite(packing.offsets))
        return scaled(backend, problem, config, operand, needs_proof=setup.needs_proof)

    left, right = measured(a, "left"), measured(b, "right")
    outcome = plain_outcome(problem, USUAL_RUNG)
    conditions = [] if packing is None else [packing.is_current(backend, a, b)]
    if left.extremes is not None and right.extremes is not None:
        outcome = outcome._replace(error=proven_error(config, problem, left.extremes, right.extremes))
        conditions.append(outcome.error <= allowed)

    def product() -> Product:
        return exact_product(backend, problem, left.operand, right.operand, size)[0], outcome

    tops = (left.tops, right.tops) if packing is None else ()
    return lax.cond(jnp.stack(conditions).all(), product, lambda: otherwise(*tops)) if conditions else product()
