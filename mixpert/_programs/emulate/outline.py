"""The equations of one jaxpr that matter, with a name for each product and for each jaxpr inside that holds any.

A site's name is the path of those names. It is made of scopes and counts alone, so it is the same in every process.
"""

import collections
import re
import weakref
from dataclasses import dataclass, field, replace

from ..._jax.einsum_terms import IndexSum, makers_of
from ..._jaxpr.jaxprs import (
    Equation,
    Jaxpr,
    has_custom_derivative,
    inner_jaxprs,
    is_transposed,
    opened,
    scopes,
    variables,
)
from .einsums import summed_terms
from .factorizations import FORMS
from .products import ProductKind, is_mixperts, is_sealed, product_in

SHARED = " + "
"""Joins the names of sites that run as one product."""

_MARK = re.compile(r"mixpert\[(.*)\]", re.DOTALL)
_CONTAINER_NAMES = {"remat2": "remat", "custom_jvp_call": "custom_jvp", "custom_vjp_call": "custom_vjp"}


def mark(names: list[str]) -> str:
    """The scope under which `emulate` binds a product. Unlike a parameter, it leaves equal sites equal."""
    return f"mixpert[{SHARED.join(names)}]"


@dataclass(frozen=True)
class OutlineEntry:
    eqn: Equation
    product: ProductKind | None = None
    names: tuple[str, ...] = ()  # several where `emulate` has already joined products
    is_settled: bool = False  # whether mixpert or an earlier `emulate` has chosen how it runs
    prefixes: dict[str, str] = field(default_factory=dict)  # for the inner jaxprs that have products or rules
    terms: tuple[IndexSum, ...] = ()  # of the sums that `jnp.einsum` makes before a product

    @property
    def is_open(self) -> bool:
        return self.product is not None and self.product.native_because is None and not self.is_settled

    @property
    def is_factorization(self) -> bool:
        """One that has a blocked form."""
        return self.eqn.primitive.name in FORMS

    def name(self, prefix: str) -> str:
        return SHARED.join(prefix + name for name in self.names)


_outlines: weakref.WeakKeyDictionary[Jaxpr, dict[bool, list[OutlineEntry]]] = weakref.WeakKeyDictionary()


def outline(jaxpr: Jaxpr, is_exact: bool = False) -> list[OutlineEntry]:
    """With `is_exact`, as for `tol=0`, more products are open. Their names are the same."""
    jaxpr = opened(jaxpr)
    known = _outlines.setdefault(jaxpr, {})
    if is_exact not in known:
        taken: collections.Counter[str] = collections.Counter()
        steps, makers = [_step(eqn, taken, is_exact) for eqn in _live_equations(jaxpr)], makers_of(jaxpr.eqns)
        passed_on = [x for eqn in jaxpr.eqns if inner_jaxprs(eqn.params) for x in eqn.invars]
        leaving = set(variables([*jaxpr.outvars, *passed_on]))
        known[is_exact] = [replace(step, terms=summed_terms(step.eqn, makers, leaving)) for step in steps]
    return known[is_exact]


def _live_equations(jaxpr: Jaxpr) -> list[Equation]:
    needed, live = set(variables(jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not needed.isdisjoint(eqn.outvars):
            needed.update(variables(eqn.invars))
            live.append(eqn)
    return live[::-1]


def _step(eqn: Equation, taken: collections.Counter[str], is_exact: bool) -> OutlineEntry:
    def unique(path: list[str], leaf: str) -> str:
        name = "/".join([*path, leaf]) + ":backward" * is_transposed(eqn)
        taken[name] += 1
        return name if taken[name] == 1 else unique_suffix(name)

    def unique_suffix(name: str) -> str:
        numbered = f"{name}#{taken[name]}"
        taken[numbered] += 1  # an emulated function, called twice, brings numbered names of its own
        return numbered if taken[numbered] == 1 else unique_suffix(numbered)

    if product := product_in(eqn, is_exact):
        path = scopes(eqn)
        marks = [(index, match[1]) for index, scope in enumerate(path) if (match := _MARK.fullmatch(scope))]
        if not marks:
            return OutlineEntry(eqn, product, (unique(path, product.kind),), is_mixperts(eqn))
        index, joined = marks[-1]
        return OutlineEntry(eqn, product, tuple(unique(path[:index], name) for name in joined.split(SHARED)), True)

    inner = {} if is_sealed(eqn) else inner_jaxprs(eqn.params)
    keys = [key for key, jaxpr in inner.items() if any(map(_matters, outline(jaxpr)))]
    if not any(_has_products(inner[key]) for key in keys):
        return OutlineEntry(eqn, prefixes=dict.fromkeys(keys, ""))
    name = eqn.params.get("name") or _CONTAINER_NAMES.get(eqn.primitive.name, eqn.primitive.name)
    label = unique(scopes(eqn), str(name).strip("_<>"))
    parts = {key: f"{key.removesuffix('_jaxpr')}/" if len(inner) > 1 else "" for key in keys}
    return OutlineEntry(eqn, prefixes={key: f"{label}/{part}" for key, part in parts.items()})


def _matters(step: OutlineEntry) -> bool:
    return bool(step.product or step.prefixes or step.terms or has_custom_derivative(step.eqn))


def _has_products(jaxpr: Jaxpr) -> bool:
    return any(step.product or any(step.prefixes.values()) for step in outline(jaxpr))
