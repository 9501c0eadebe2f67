"""The table from JAX's primitives to their rules."""

from collections.abc import Sequence
from typing import Any

from .._jaxpr import jaxprs
from .interpreter import Rule, Step
from .plain import scatters
from .rules import control, elementwise, libraries, linalg, moves, one_word, products, reductions

_IN_ANY_WORDS: dict[str, Rule] = {
    **control.RULES,
    **moves.IN_ANY_WORDS,
    **libraries.RULES,
    **{name: reductions.RULES[name] for name in ("reduce", "reduce_window")},
    "convert_element_type": elementwise.convert,
    "reduce_precision": elementwise.reduce_precision,
}
ARITHMETIC = frozenset({*elementwise.RULES, *reductions.RULES, *products.RULES, *linalg.RULES, *scatters.COMBINERS})
RULES = moves.RULES | elementwise.RULES | reductions.RULES | products.RULES | linalg.RULES | _IN_ANY_WORDS


def known_rule(step: Step) -> Rule | None:
    """Return the rule for a step, or None if it has none."""
    takes_floats, gives_floats = (any(map(step.widens, avals)) for avals in (step.avals, step.results))
    if step.name in control.RULES:
        return libraries.rule_by_name(step.eqn) or control.RULES[step.name]
    if not (takes_floats or gives_floats) or libraries.is_equinox_error(step):
        return Step.as_declared
    if step.name in _IN_ANY_WORDS:
        return _IN_ANY_WORDS[step.name]
    if step.name not in RULES and not takes_floats and not jaxprs.inner_jaxprs(step.params):
        return Step.as_declared  # it makes floats from nothing, which are taken as given
    is_empty = takes_floats and not any(x.size for x in step.avals if step.widens(x))
    if step.count == 1 or (is_empty and step.name in RULES):
        return one_word.natively if one_word.can_run_natively(step) else None
    return RULES.get(step.name)


def rule_for(step: Step) -> Rule:
    if name := libraries.approximation_in(step):
        libraries.refuse_approximation(step, name)
    return known_rule(step) or _refuse


def _refuse(step: Step) -> Sequence[Any]:
    step.refuse(
        f"the primitive {step.name}, which has no rule for wide numbers",
        "Write that step with other functions of jax.numpy, or do it outside the widened function.",
    )
