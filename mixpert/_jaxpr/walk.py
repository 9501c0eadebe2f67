"""The one way to run a jaxpr: each equation in turn, by a function that the caller gives."""

from collections.abc import Callable, Sequence
from typing import Any

from . import jaxprs
from .jaxprs import Atom, Equation, Jaxpr


class Values(dict[Atom, Any]):
    """What the variables of a jaxpr hold."""

    def __init__(self, jaxpr: Jaxpr, args: Sequence[Any]) -> None:
        inputs = [*jaxprs.opened(jaxpr).constvars, *jaxprs.opened(jaxpr).invars]
        super().__init__(zip(inputs, [*getattr(jaxpr, "consts", ()), *args], strict=True))

    def read(self, atoms: Sequence[Atom]) -> list[Any]:
        return [atom.val if jaxprs.is_literal(atom) else self[atom] for atom in atoms]


def walk(jaxpr: Jaxpr, args: Sequence[Any], run: Callable[[Equation, list[Any]], Sequence[Any]]) -> list[Any]:
    """Run a jaxpr by calling `run` on each equation and its operands' values, and return the outputs."""
    eqns = jaxprs.opened(jaxpr).eqns
    return walk_groups(jaxpr, [[eqn] for eqn in eqns], args, lambda index, inputs: run(eqns[index], inputs[0]))


def walk_groups(
    jaxpr: Jaxpr,
    groups: Sequence[Sequence[Equation]],
    args: Sequence[Any],
    run: Callable[[int, list[list[Any]]], Sequence[Any]],
) -> list[Any]:
    """Run a jaxpr by groups of equations, and drop each value after its last use.

    `run` takes a group's index and each equation's operands, and returns all their results.
    """
    outputs = jaxprs.opened(jaxpr).outvars
    reads = [[var for eqn in group for var in jaxprs.variables(eqn.invars)] for group in groups]
    last_use = {var: index for index, read in enumerate([*reads, jaxprs.variables(outputs)]) for var in read}
    values = Values(jaxpr, args)
    for index, group in enumerate(groups):
        written = [var for eqn in group for var in eqn.outvars]
        values.update(zip(written, run(index, [values.read(eqn.invars) for eqn in group]), strict=True))
        for var in (*reads[index], *written):
            if last_use.get(var, index) == index:
                values.pop(var, None)
    return values.read(outputs)
