"""Keeps the terms of `jnp.einsum`'s sums until they reach a product.

`grad` saves such a sum in the forward part of a call, loop or branch, and multiplies by it in the backward part.
That would round twice. So the sum travels with its terms on one more axis, and is summed where it is used.
"""

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..._jax.einsum_terms import grouped, makers_of
from ..._jax.sharding import placed_by_xla
from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Atom, Equation, Jaxpr
from ..._jaxpr.program import Program, trace
from ..._jaxpr.walk import walk
from .einsums import own_sum

# Their parameters hold whatever the shapes of their jaxprs' inputs and outputs.
_CONTAINERS = frozenset({"jit", "closed_call", "remat2", "scan", "cond", "shard_map"})


class _Unsummed(NamedTuple):
    terms: Any  # an array, or only the count of terms
    maker: Equation  # of the sum


_Layout = tuple[_Unsummed | None, ...]
"""For each of some values, the count of its terms if it is unsummed."""


def trace_with_terms(fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Program:
    """The same function as `trace` gives, with the same sites."""
    program = trace(fn, args, kwargs)
    if not _passes_sums(jaxpr := program.jaxpr):
        return program
    kept = jaxprs.retraced(jaxpr, lambda *args: list(map(_summed, _evaluate(jaxpr, args))))
    return dataclasses.replace(program, jaxpr=kept)


def _passes_sums(jaxpr: Jaxpr) -> bool:
    own = jaxprs.opened(jaxpr)
    containers, makers = [eqn for eqn in own.eqns if eqn.primitive.name in _CONTAINERS], makers_of(own.eqns)
    passed = jaxprs.variables([*own.outvars, *(x for eqn in containers for x in eqn.invars)])
    inner = {id(x): x for eqn in containers for x in jaxprs.inner_jaxprs(eqn.params).values()}
    return any(own_sum(x, makers) for x in passed) or any(map(_passes_sums, inner.values()))


def _summed(x: Any) -> Any:
    if not isinstance(x, _Unsummed):
        return x
    with jaxprs.in_place_of(x.maker):  # by which it is known as the einsum's own
        return lax.reduce_sum(x.terms, [x.terms.ndim - 1])


def _evaluate(jaxpr: Jaxpr, args: Sequence[Any]) -> list[Any]:
    own = jaxprs.opened(jaxpr)
    makers = makers_of(own.eqns)
    leaving = [*own.outvars, *(x for eqn in own.eqns if eqn.primitive.name in _CONTAINERS for x in eqn.invars)]
    sums = {x: terms for x in jaxprs.variables(leaving) if (terms := own_sum(x, makers))}
    sources = dict.fromkeys(x for terms in sums.values() for x in jaxprs.variables([terms.source]))

    def passed(atom: Atom, value: Any) -> Any:
        if jaxprs.is_literal(atom) or (terms := sums.get(atom)) is None:
            return value

        def with_terms_last(source: Any) -> Any:
            return grouped(source, terms, *([axis] for axis in range(atom.aval.ndim))).astype(atom.aval.dtype)

        source = terms.source.val if jaxprs.is_literal(terms.source) else sources[terms.source]
        return _Unsummed(placed_by_xla(with_terms_last, atom.aval, _summed(source)), makers[atom])

    def run(eqn: Equation, operands: list[Any]) -> list[Any]:
        sources.update(x for x in zip(eqn.invars, operands, strict=True) if jaxprs.variables(x[:1]) and x[0] in sources)
        is_container = eqn.primitive.name in _CONTAINERS
        inputs = list(map(passed, eqn.invars, operands) if is_container else map(_summed, operands))
        with jaxprs.in_place_of(eqn):
            return _run_container(eqn, inputs) if is_container else jaxprs.rebind(eqn, inputs)

    return list(map(passed, own.outvars, walk(jaxpr, args, run)))


def _run_container(eqn: Equation, inputs: Sequence[Any]) -> list[Any]:
    inner, (arrays, layout) = jaxprs.inner_jaxprs(eqn.params), _parted(inputs)
    if not any(layout) and not any(map(_passes_sums, inner.values())):
        return jaxprs.rebind(eqn, arrays)
    if eqn.primitive.name == "shard_map":
        body, found = _on_arrays(inner["jaxpr"], layout, None)
        return _joined(jaxprs.shard_map_like(eqn, body, arrays), found[0])
    layout = layout[eqn.primitive.name == "cond" :]  # whose first operand picks the branch
    rewritten = {key: _rewritten(x, layout, None) for key, x in inner.items()}
    # Branches share their results, and those with fewer terms get zeros.
    results = tuple(
        max(filter(None, each), key=lambda x: x.terms, default=None)
        for each in zip(*(own for _, own in rewritten.values()), strict=True)
    )
    bodies = {
        key: x if own == results else _rewritten(inner[key], layout, results)[0] for key, (x, own) in rewritten.items()
    }
    return _joined(jaxprs.rebind(eqn, arrays, jaxprs.with_inner_jaxprs(eqn.params, bodies)), results)


def _parted(values: Sequence[Any]) -> tuple[list[Any], _Layout]:
    layout = tuple(x._replace(terms=x.terms.shape[-1]) if isinstance(x, _Unsummed) else None for x in values)
    return [x.terms if own else x for x, own in zip(values, layout, strict=True)], layout


def _joined(arrays: Sequence[Any], layout: _Layout) -> list[Any]:
    return [own._replace(terms=x) if own else x for x, own in zip(arrays, layout, strict=True)]


def _on_arrays(jaxpr: Jaxpr, inputs: _Layout, results: _Layout | None) -> tuple[Callable[..., Any], list[_Layout]]:
    """A function, and the list in which it notes the layout that its results have before they are padded."""
    found: list[_Layout] = []

    def padded(x: Any, own: _Unsummed | None, wanted: _Unsummed | None) -> Any:
        if wanted is None:
            return x
        terms = x if own else jnp.asarray(x)[..., None]
        return jnp.pad(terms, [*[(0, 0)] * (terms.ndim - 1), (0, wanted.terms - terms.shape[-1])])

    def run(*arrays: Any) -> list[Any]:
        outputs, layout = _parted(_evaluate(jaxpr, _joined(arrays, inputs)))
        found.append(layout)
        return outputs if results is None else list(map(padded, outputs, layout, results))

    return run, found


# JAX keys its compiled code on a jaxpr's identity, so the same rewrite must return the same object.
_rewrites: weakref.WeakKeyDictionary[Jaxpr, dict[Any, tuple[Jaxpr, _Layout]]] = weakref.WeakKeyDictionary()


def _rewritten(jaxpr: Jaxpr, inputs: _Layout, results: _Layout | None) -> tuple[Jaxpr, _Layout]:
    known = _rewrites.setdefault(jaxpr, {})
    if (inputs, results) not in known:
        run, found = _on_arrays(jaxpr, inputs, results)
        variables = jaxprs.opened(jaxpr).invars
        avals = [_with_terms(x.aval, own) for x, own in zip(variables, inputs, strict=True)]
        known[inputs, results] = jaxprs.retraced(jaxpr, run, avals), found[0]
    return known[inputs, results]


def _with_terms(aval: Any, unsummed: _Unsummed | None) -> Any:
    if unsummed is None:
        return aval
    sharding = aval.sharding.update(spec=jax.P(*aval.sharding.spec, None))
    return aval.update(shape=(*aval.shape, unsummed.terms), sharding=sharding)
