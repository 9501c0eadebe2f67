"""An operand that is packed once and used many times."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .._arithmetic.words import as_rounded
from .._engines import choice
from .._engines.backends.interface import Backend
from .._engines.backends.xla import XlaBackend
from .._engines.fitted import Fitted
from .._engines.int8.engine import recipe_for
from .._engines.operand import Side
from .._engines.problem import Problem
from .._engines.schemes import Config
from .._errors import check_choice
from .._jax.late_call import late_call
from .._jax.lowering import device_of, own_settings, platform_of
from .._jax.nominal import result_type
from .._jax.operands import taken_in
from .._jax.sharding import devices_of, packed_in_place
from .._options import BackendName, BoundName, Options, SchemeName
from .._proof.configs import choose_configs, normwise_error
from .._ways.choice import check_platform, is_long, takes_exact_way
from .._ways.packing import Packing, make_packing

_MOST_BYTES_PER_BYTE = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Prepared:
    """What `prepare` returns: a pytree that `matmul` takes in place of `values`."""

    values: Array
    packing: Packing | None
    side: Side = field(metadata={"static": True})
    options: Options = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        """As JAX would give it. The values themselves may be wider, to keep every digit."""
        return result_type(self.values)

    @property
    def config(self) -> Config | None:
        """The packing's configuration. It is None on the exact way, or if the operand is too thin or long for one."""
        return None if self.packing is None else self.packing.config

    def __repr__(self) -> str:
        return f"Prepared({jax.tree.map(jax.typeof, self.values)}, side={self.side!r}, config={self.config})"


def prepare(
    x: ArrayLike,
    side: Side = "right",
    *,
    tol: float | None = None,
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    config: Config | None = None,
    backend: BackendName | None = None,
) -> Prepared:
    """Pack `x` for products in which it stands on `side`, in at most 4 times its bytes.

    Pass the same options to `matmul`. The promise does not change: where the packing is not proven against the other
    operand, the call packs again from the floats. Derivatives use the floats.
    """
    check_choice("side", side, ("left", "right"))
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend)
    [values] = taken_in(x)
    if values.ndim == 0 or not jnp.issubdtype(values.dtype, jnp.inexact):
        raise TypeError(
            f"prepare takes a floating-point vector, matrix or stack of matrices, not {jax.typeof(values)}."
        )
    options.tolerance(result_type(values))
    return Prepared(values, _packing(lax.stop_gradient(values), side, options), side, options)


def _problem(values: Array, side: Side, dtype: np.dtype[Any]) -> Problem:
    """The product of `values` with a single line of the same type, to a result of `dtype`."""
    *batch, first, last = values.shape if values.ndim > 1 else (1, values.size) if side == "left" else (values.size, 1)
    sizes = (first, last, 1) if side == "left" else (1, first, last)
    return Problem(math.prod(batch), *sizes, values.dtype, dtype)


@functools.partial(jax.jit, static_argnames=("side", "config", "backend", "balanced"))
def _compiled_packing(values: Array, side: Side, config: Config, backend: Backend, balanced: bool) -> Packing:
    problem, values = _problem(values, side, values.dtype), as_rounded(values)
    shape = (problem.rows, problem.inner) if side == "left" else (problem.inner, problem.columns)

    def pack(values: Array, backend: Backend = backend) -> Packing:
        made = make_packing(backend, problem, config, values.reshape(problem.batch, *shape), side, balanced=balanced)
        if backend.name != "cpu":
            return made
        # Inside `shard_map`, this zero gives the engine's results the type of what varies between devices.
        tied: Packing = jax.tree.map(lambda x: x + (0 * made.fingerprint[0]).astype(x.dtype), made)
        return tied

    def without_the_engine(values: Array) -> Packing:
        """The compiled engine knows blank planes, and packs the floats itself."""
        own, found = jax.eval_shape(pack, values), pack(values, XlaBackend())
        planes = found.planes if own.engine is found.engine else jnp.zeros(own.planes.shape, own.planes.dtype)
        return replace(found, planes=planes, backend=own.backend, engine=own.engine)

    late = functools.partial(late_call, pack, without_the_engine if backend.name == "cpu" else pack)
    return packed_in_place(pack if backend.name == "xla" else late, values, side)


def _packing(values: Array, side: Side, options: Options) -> Packing | None:
    problem, platform = _problem(values, side, result_type(values)), platform_of(values)
    check_platform(problem, platform)
    if takes_exact_way(problem, options):
        return None
    if options.needs_proof and options.config is None and options.scheme != "limbs":
        options = replace(options, scheme="residues")  # which allow for heavy tails in the other operand
    config, _ = choose_configs(problem, options)
    backend = choice.resolve(
        options.backend, platform, devices_of(values), is_long=is_long(problem, options), device=device_of(values)
    )
    if problem.is_empty or config is None or problem.inner > recipe_for(problem, Fitted([config])).longest_inner:
        return None
    pack = functools.partial(_compiled_packing, side=side, config=config, balanced=options.needs_proof)

    def fits(backend: Backend) -> bool:
        leaves = jax.tree.leaves(jax.eval_shape(functools.partial(pack, backend=backend), values))
        return sum(x.size * x.dtype.itemsize for x in leaves) <= (_MOST_BYTES_PER_BYTE - 1) * values.nbytes

    with own_settings():
        # A packing changes bits, so every back end keeps one just where `xla` does, though its own planes may not fit.
        if not fits(backend if backend.name == "xla" else XlaBackend()):
            return None
        packing: Packing = pack(values, backend=backend)
        return packing if fits(backend) else replace(packing, planes=None)


def values_of(operand: Any) -> Any:
    return operand.values if isinstance(operand, Prepared) else operand


def unwrap(a: Any, b: Any, options: Options) -> tuple[Array, Array, Packing | None]:
    """Return two arrays, and the packing to use. If both operands are prepared, it is the right one's."""
    lhs, rhs = taken_in(values_of(a), values_of(b))
    packing = None
    for operand, side in ((a, "left"), (b, "right")):
        if isinstance(operand, Prepared):
            _check_usable(operand, side, result_type(lhs, rhs), options)
            packing = operand.packing or packing
    return lhs, rhs, packing


def _check_usable(prepared: Prepared, side: str, dtype: np.dtype[Any], options: Options) -> None:
    def refuse(difference: str) -> ValueError:
        return ValueError(f"The operand was prepared {difference}. Prepare it with the options of this call.")

    if prepared.side != side:
        raise ValueError(f"The operand was prepared for the {prepared.side} side. Prepare it with side={side!r}.")
    if prepared.dtype != dtype:
        raise TypeError(f"The operand was prepared as {prepared.dtype}, but this product is {dtype}. Convert it first.")
    if prepared.options.needs_proof and not options.needs_proof:
        raise refuse('for the entrywise bound, so it is balanced and cannot serve bound="normwise" or config= alone')
    if (packing := prepared.packing) is None or options.tol == 0:
        return
    if options.backend not in (None, packing.backend) and {options.backend, packing.backend} != {"cpu", "xla"}:
        raise refuse(f"for backend={packing.backend!r}, not {options.backend!r}")
    if options.config not in (None, packing.config):
        raise refuse(f"as {packing.config}, not {options.config}")
    if options.scheme not in (None, "fastest", packing.config.scheme):
        raise refuse(f"as {packing.config}, not as {options.scheme}")
    if not options.needs_proof and options.config is None:
        bound, tol = (
            normwise_error(packing.config, _problem(prepared.values, prepared.side, dtype)),
            options.tol or options.tolerance(dtype),
        )
        if bound > tol:
            raise refuse(f"as {packing.config}, whose normwise bound of {bound:.3g} is above tol={tol:.3g}")
