"""Evaluate a jaxpr with its products on INT8, at any depth."""

import contextlib
import contextvars
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..._errors import FallbackError
from ..._jax.einsum_terms import over_all_terms
from ..._jax.primitive import product_p
from ..._jax.summed import dot_params_of_sums, summed_p
from ..._jax.word_primitive import words_p
from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Equation, Jaxpr
from ..._jaxpr.sources import source_line
from ..._jaxpr.walk import walk_groups
from ..._options import Options
from .factorizations import blocked_form
from .outline import OutlineEntry, mark, outline
from .products import dot_params_of
from .reach import check_reached
from .residuals import trace_with_terms
from .sharing import Group, multiply_together, schedule
from .sites import Site, Sites, list_sites, located
from .stand_in import moved, standing_in


@dataclass(frozen=True)
class Policy:
    """How the sites of one jaxpr run. `planned` overrides `options` by name, and None there means native."""

    options: Options
    planned: tuple[tuple[str, Options | None], ...] = ()
    strict: bool = False
    share_operands: bool = True
    moves_factorizations: bool = True
    where: Callable[[Site], bool] | None = None

    @functools.cached_property
    def _by_name(self) -> dict[str, Options | None]:
        return dict(self.planned)

    @property
    def is_exact(self) -> bool:
        return self.options.tol == 0

    def sites_of(self, jaxpr: Jaxpr) -> Sites:
        return list_sites(jaxpr, self.is_exact)

    def options_for(self, step: OutlineEntry) -> Options | None:
        if not step.is_open or (step.is_factorization and not self.moves_factorizations):
            return None
        return self._by_name.get(step.names[0], self.options)

    def applied_to(self, jaxpr: Jaxpr) -> "Policy":
        """With the sites that `where` turns down planned as native."""
        if self.where is None:
            return self
        kept = ((site.name, None) for site in self.sites_of(jaxpr) if site.is_open and not self.where(site))
        return dataclasses.replace(self, planned=(*self.planned, *kept))

    def within(self, prefix: str) -> "Policy":
        """Equal layers with equal settings get equal policies, and so share one rewrite."""
        inside = ((name.removeprefix(prefix), x) for name, x in self.planned if prefix and name.startswith(prefix))
        return dataclasses.replace(self, planned=tuple(inside))


def evaluate(jaxpr: Jaxpr, policy: Policy, *args: Any) -> list[Any]:
    steps = [_from_terms(step, policy) if step.terms else step for step in outline(jaxpr, policy.is_exact)]
    groups = schedule(steps, [policy.options_for(step) if policy.share_operands else None for step in steps])
    return run_groups(jaxpr, groups, args, functools.partial(_run, policy))


def _from_terms(step: OutlineEntry, policy: Policy) -> OutlineEntry:
    """A step that moves reads what `jnp.einsum` summed. A sum alone has no site, and moves only if all sites do."""
    moves_all = policy.moves_factorizations and policy.where is None  # no plan moves a factorization
    if not (policy.options_for(step) if step.product else moves_all):
        return dataclasses.replace(step, terms=())
    return dataclasses.replace(step, eqn=step.eqn.replace(invars=[x.source for x in step.terms]))


def run_groups(
    jaxpr: Jaxpr, groups: Sequence[Group], args: Sequence[Any], run: Callable[[Group, list[list[Any]]], Sequence[Any]]
) -> list[Any]:
    """`run` takes a group and each step's inputs, and returns all their outputs."""
    eqns = [[step.eqn for step in group.steps] for group in groups]
    return walk_groups(jaxpr, eqns, args, lambda index, inputs: run(groups[index], inputs))


def _run(policy: Policy, group: Group, inputs: list[list[Any]]) -> Sequence[Any]:
    step, args = group.steps[0], inputs[0]
    if not step.is_open:
        with jaxprs.in_place_of(step.eqn):
            if step.terms:
                return [over_all_terms(step.eqn, step.terms, args, policy.options)]
            return _run_container(step, policy, args)
    names, options = [x.names[0] for x in group.steps], policy.options_for(step)
    if step.is_factorization and options is not None:
        with jaxprs.in_place_of(step.eqn), _named_in_errors(names[0], step):
            return _in_blocks(step.eqn, args, options)
    with jaxprs.in_place_of(step.eqn, mark(names)), _named_in_errors(names[0], step):
        if options is None:
            return jaxprs.rebind(step.eqn, args)
        if step.terms:
            return [over_all_terms(step.eqn, step.terms, args, options)]
        if len(group.steps) == 1:
            return [moved(step.eqn, args[0], args[1], options)]
        parts = multiply_together(group, inputs, options)
    results = []
    for member, part, (lhs, rhs) in zip(group.steps, parts, inputs, strict=True):
        with jaxprs.in_place_of(member.eqn, mark([member.names[0]])):
            results.append(standing_in(part, member.eqn, lhs, rhs, options))
    return results


def _in_blocks(eqn: Equation, args: Sequence[Any], options: Options) -> Sequence[Any]:
    """The blocked algorithm is emulated like any function, but for its panels. So is JAX's own derivative rule."""
    policy = Policy(options, share_operands=False)
    needs_x64 = jnp.finfo(args[0].dtype).bits == 64  # the function may have turned x64 on for itself

    def emulated(policy: Policy, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with jax.enable_x64(needs_x64 or jax.enable_x64.value), jax.numpy_dtype_promotion("standard"):
                return _emulated_rule(policy, function)(*args)

        return run

    forward = emulated(dataclasses.replace(policy, moves_factorizations=False), blocked_form(eqn))
    if eqn.primitive is lax.linalg.triangular_solve_p:
        return list(forward(*args))
    with_rule = jax.custom_jvp(forward)
    with_rule.defjvp(emulated(policy, functools.partial(jax.jvp, lambda *x: jaxprs.rebind(eqn, x))))
    return list(with_rule(*args))


_prefix = contextvars.ContextVar("prefix", default="")
"""That of the sites being evaluated. It is only for errors, so it is no part of what decides a rewrite."""


@contextlib.contextmanager
def _inside(prefix: str) -> Iterator[None]:
    token = _prefix.set(_prefix.get() + prefix)
    try:
        yield
    finally:
        _prefix.reset(token)


@contextlib.contextmanager
def _named_in_errors(name: str, step: OutlineEntry) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, FallbackError) as error:
        cause = vars(error).setdefault("_cause", str(error))  # a factorization's name replaces that of its update
        error.args = (f"{located(_prefix.get() + name, source_line(step.eqn))}: {cause}",)
        raise


def _run_container(step: OutlineEntry, policy: Policy, args: list[Any]) -> list[Any]:
    eqn, params = step.eqn, step.eqn.params
    if step.prefixes:
        inner = jaxprs.inner_jaxprs(params)
        rewritten = {}
        for key, prefix in step.prefixes.items():
            with _inside(prefix):
                if eqn.primitive.name == "shard_map":
                    return jaxprs.shard_map_like(
                        eqn, functools.partial(evaluate, inner[key], policy.within(prefix)), args
                    )
                rewritten[key] = _rewritten(inner[key], policy.within(prefix))
        params = jaxprs.with_inner_jaxprs(params, rewritten)
        if callable(params.get("policy")):
            params["policy"] = _SavesLikeDots(params["policy"])
    if jaxprs.has_custom_derivative(eqn):
        # A rule is linear in its tangents. Joined to a primal's product, theirs could no longer be transposed.
        in_rules = dataclasses.replace(policy, planned=(), share_operands=False)
        params = jaxprs.with_rules_wrapped(params, functools.partial(_emulated_rule, in_rules))
    return jaxprs.rebind(eqn, args, params)


def _emulated_rule(policy: Policy, rule: Callable[..., Any]) -> Callable[..., Any]:
    def emulated(*args: Any) -> Any:
        program = trace_with_terms(rule, args, {})
        if policy.strict:
            check_reached(policy.sites_of(program.jaxpr))
        return program.finish(evaluate(program.jaxpr, policy.applied_to(program.jaxpr), *program.inputs))

    return emulated


# JAX keys its compiled code on a jaxpr's identity, so the same rewrite must return the same object.
_rewrites: weakref.WeakKeyDictionary[Jaxpr, dict[Policy, Jaxpr]] = weakref.WeakKeyDictionary()


def _rewritten(jaxpr: Jaxpr, policy: Policy) -> Jaxpr:
    known = _rewrites.setdefault(jaxpr, {})
    if policy not in known:
        known[policy] = jaxprs.retraced(jaxpr, functools.partial(evaluate, jaxpr, policy))
    return known[policy]


@dataclass(frozen=True)
class _SavesLikeDots:
    """A checkpoint policy that takes mixpert's product for a `dot_general`, so that `dots_saveable` still saves it."""

    policy: Callable[..., Any]

    def __call__(self, primitive: Any, *avals: Any, **params: Any) -> Any:
        if primitive in (product_p, words_p):
            return self.policy(lax.dot_general_p, *avals[:2], **dot_params_of(params))
        if primitive is summed_p:
            return self.policy(lax.dot_general_p, *avals, **dot_params_of_sums(avals[0].shape[0], params["dtype"]))
        return self.policy(primitive, *avals, **params)
