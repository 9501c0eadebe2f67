"""A program as Python's text. The text is what runs, so the listing of a failure reproduces it."""

import textwrap
from collections.abc import Callable
from typing import Any

import jax

from . import control
from .drawing import OPERATIONS, Function, Program

_HELPERS = "plus_first_row", "with_jvp", "with_slope", "with_vjp"


def _definition(function: Function, results: str) -> str:
    lines = []
    for step in function.steps:
        lines += [_definition(inner, inner.steps[-1].variable) for inner in step.functions()]
        fields = {field: x.name if isinstance(x, Function) else x for field, x in step.fields.items()}
        lines.append(f"{step.variable} = {OPERATIONS[step.operation].source.format(**fields)}")
    body = textwrap.indent("\n".join([*lines, f"return {results}"]), "    ")
    return f"def {function.name}({', '.join(function.parameters)}):\n{body}"


def source(program: Program) -> str:
    """It returns every outermost step, so that no later one can hide an error."""
    return _definition(program.function, ", ".join(step.variable for step in program.function.steps))


def traceable(program: Program) -> Callable[..., Any]:
    names = {"jax": jax, "jnp": jax.numpy, "lax": jax.lax, **{name: getattr(control, name) for name in _HELPERS}}
    exec(source(program), names)
    return names[program.function.name]
