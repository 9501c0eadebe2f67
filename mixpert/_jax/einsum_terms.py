"""The terms of a traced `jnp.einsum`, from before the sums that it makes in floats.

JAX sums an operand over each index that the other lacks, and takes a diagonal as a sum with zeros.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from .._arithmetic.settings import standard_rules
from .._jaxpr.jaxprs import Jaxpr
from .._options import Options
from .contraction import free_axes
from .integers import integer_product
from .nominal import nominal
from .primitive import bind
from .sharding import placed_by_xla
from .summed import rounded_sum, summed_product

Makers = Mapping[Any, core.JaxprEqn]
"""The equation of each variable."""

# What lies between an einsum's operand and its product. The last two, from `remat` and `shard_map`, change no value.
_STEPS = "reduce_sum", "squeeze", "transpose", "convert_element_type", "select_n", "reduce_precision", "pvary"


class IndexSum(NamedTuple):
    """A value as a sum over the variable `source`, in `einsum`'s notation with numbers for letters."""

    source: Any
    labels: tuple[int, ...]
    kept: tuple[int, ...]
    is_sum: bool = False
    varied: tuple[Any, ...] = ()  # the equations by which `shard_map` let it vary between devices


def makers_of(eqns: Sequence[core.JaxprEqn]) -> Makers:
    return {var: eqn for eqn in eqns for var in eqn.outvars}


def terms_of(atom: Any, makers: Makers, is_own: Callable[[core.JaxprEqn], bool]) -> IndexSum:
    """Follow a value back through the equations that are the einsum's own."""
    found = _followed(atom, makers, is_own)
    return found if found.is_sum and len(set(found.kept)) == len(found.kept) else _itself(atom)


def _itself(atom: Any) -> IndexSum:
    return IndexSum(atom, axes := tuple(range(atom.aval.ndim)), axes)


def _maker(atom: Any, makers: Makers) -> Any:
    return None if isinstance(atom, core.Literal) else makers.get(atom)


def _followed(atom: Any, makers: Makers, is_own: Callable[[core.JaxprEqn], bool]) -> IndexSum:
    eqn = _maker(atom, makers)
    name = eqn and eqn.primitive.name
    if name not in _STEPS or not is_own(eqn):
        return _itself(atom)
    if name == "select_n" and _maker(eqn.invars[0], makers) is None:
        return _itself(atom)
    terms = _followed(eqn.invars[-1], makers, is_own)
    if name in ("reduce_sum", "squeeze"):
        gone = eqn.params["axes" if name == "reduce_sum" else "dimensions"]
        kept = tuple(label for axis, label in enumerate(terms.kept) if axis not in gone)
        return terms._replace(kept=kept, is_sum=terms.is_sum or name == "reduce_sum")
    if name == "transpose":
        return terms._replace(kept=tuple(terms.kept[axis] for axis in eqn.params["permutation"]))
    if name == "select_n":
        equal = [terms.kept[axis] for axis in _axes_of_mask(eqn.invars[0], makers)]
        labels, kept = (tuple(equal[0] if x in equal else x for x in own) for own in (terms.labels, terms.kept))
        return terms._replace(labels=labels, kept=kept)
    return terms._replace(varied=(*terms.varied, eqn)) if name == "pvary" else terms


def _axes_of_mask(mask: Any, makers: Makers) -> list[int]:
    """Those along which a diagonal's mask was not broadcast."""
    eqn = _maker(mask, makers)
    if eqn is None or eqn.primitive is not lax.broadcast_in_dim_p:
        return list(range(mask.aval.ndim))
    return [eqn.params["broadcast_dimensions"][axis] for axis in _axes_of_mask(eqn.invars[0], makers)]


def grouped(values: Array, terms: IndexSum, *groups: Sequence[int]) -> Array:
    """With an axis for each group of the sum's axes, and a last one for the terms."""
    for eqn in terms.varied:
        values = eqn.primitive.bind(values, **eqn.params)
    distinct = list(dict.fromkeys(terms.labels))
    sizes = {label: jnp.shape(values)[terms.labels.index(label)] for label in distinct}
    merged = [*([terms.kept[axis] for axis in group] for group in groups), [x for x in distinct if x not in terms.kept]]
    if len(distinct) < len(terms.labels):
        grids = jnp.ix_(*(lax.iota(jnp.int32, size) for size in sizes.values()))
        values = jnp.asarray(values)[tuple(grids[distinct.index(label)] for label in terms.labels)]
    ordered = lax.transpose(values, [distinct.index(label) for group in merged for label in group])
    return lax.reshape(ordered, [math.prod(sizes[label] for label in group) for group in merged])


def over_all_terms(
    eqn: core.JaxprEqn, terms: Sequence[IndexSum], sources: Sequence[Array], options: Options, dtype: Any = None
) -> Array:
    """The result of a `dot_general` of two such values, or of the last equation of one."""
    result: Any = eqn.outvars[0].aval
    dtype = result.dtype if dtype is None else dtype

    def run(*sources: Array) -> Array:
        if len(terms) == 1:
            lines = grouped(sources[0], terms[0], range(result.ndim))
            is_diagonal = lines.shape[1] == 1 and lines.dtype == dtype
            return (lines if is_diagonal else rounded_sum(lines, dtype, options)).reshape(result.shape)
        sides = zip(sources, terms, *eqn.params["dimension_numbers"], strict=True)
        x, y = (grouped(z, own, batch, free_axes(len(own.kept), inner, batch), inner) for z, own, inner, batch in sides)
        return summed_product(x, y, dtype, options).reshape(result.shape)

    needs_x64 = any(nominal(x) is not x for x in sources) or dtype != jax.dtypes.canonicalize_dtype(dtype)
    with jax.enable_x64(needs_x64 or jax.enable_x64.value), standard_rules():
        return placed_by_xla(run, result, *sources)


def evaluate_einsum(traced: Jaxpr, options: Options, operands: Sequence[Array]) -> Array:
    """From the result backward, so that the sums in floats are never made."""
    jaxpr = traced.jaxpr
    makers, given = makers_of(jaxpr.eqns), [*traced.consts, *operands]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def value(atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            return atom.val
        if atom not in values:
            values[atom] = computed(makers[atom])
        return values[atom]

    def computed(eqn: Any) -> Any:
        is_dot, dtype = eqn.primitive is lax.dot_general_p, eqn.outvars[0].aval.dtype
        terms = [terms_of(x, makers, lambda _: True) for x in (eqn.invars if is_dot else eqn.outvars)]
        has_sums = any(x.is_sum for x in terms)

        def from_terms(dtype: Any) -> Array:
            return over_all_terms(eqn, terms, [value(x.source) for x in terms], options, dtype)

        if has_sums and jnp.issubdtype(dtype, jnp.inexact):
            return from_terms(dtype)
        inputs = list(map(value, eqn.invars))
        if not is_dot:
            return eqn.primitive.bind(*inputs, **eqn.params)
        if has_sums and options.tol == 0:  # sums of integers may wrap around too
            return integer_product(inputs[0], inputs[1], eqn.params, lambda: from_terms(jnp.dtype(jnp.float32)))
        return bind(inputs[0], inputs[1], options, None, eqn.params)

    result: Array = value(jaxpr.outvars[0])
    if result.dtype != (dtype := traced.out_avals[0].dtype):  # a wide operand that was only transposed
        return rounded_sum(lax.expand_dims(result, [result.ndim]), dtype, options)
    return result
