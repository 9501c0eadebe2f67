"""What the analyzer examines: a matrix product, with the bound that it claims."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import NDArray

from .. import MultiWord, explain, matmul
from .._engines.problem import Problem
from .._engines.schemes import Config
from .._options import Options
from .._proof.configs import normwise_error
from .._ways.choice import takes_exact_way
from .reference import Comparison, Floats, Reference, Unit


class Answer(NamedTuple):
    """To a batch of operand pairs."""

    results: Floats
    bound: float
    on_int8: NDArray[np.bool_]  # for each pair, whether INT8 served all of it
    by_angle_bound: bool = False


@dataclass(frozen=True)
class Subject:
    """`answer` takes NumPy arrays of shapes (batch, m, k) and (batch, k, n). Its bound is in `unit`.

    An entry with Inf or NaN terms must be non-finite. If `sums_non_finite`, it must be what those terms sum to.
    If it `rounds_correctly`, any entry but the nearest float is infinitely far over the bound. With `words`, what is
    multiplied is `words(a)` times `words(b)`.
    """

    name: str
    unit: Unit
    answer: Callable[[Floats, Floats], Answer]
    sums_non_finite: bool = False
    rounds_correctly: bool = False
    words: Callable[[Floats], Any] | None = None

    def examine(self, a: Floats, b: Floats, reference: Reference) -> tuple[Answer, Comparison, float]:
        """The answer, its errors, and the largest of them over its bound."""
        answer = self.answer(a, b)
        if self.words is not None:
            reference = Reference(self.words(a), self.words(b), sample=False)
        comparison = reference.compare(answer.results)
        if self.rounds_correctly and reference.misrounded(answer.results).any():
            return answer, comparison, np.inf
        judged = comparison if self.sums_non_finite else comparison.ignoring_non_finite()
        return answer, comparison, float(judged.over_bound(answer.bound, self.unit).max(initial=0))

    @classmethod
    def of_function(
        cls,
        function: Callable[[Floats, Floats], Any],
        bound: float | None = None,
        unit: Unit = "entrywise",
        name: str | None = None,
    ) -> "Subject":
        """Any `function(a, b)` of two NumPy matrices. By default it is held to the classical bound of a float sum."""
        if unit not in ("entrywise", "normwise"):
            raise ValueError(f"unit={unit!r} is not known. Use 'entrywise' or 'normwise'.")
        if bound is not None and not bound > 0:
            raise ValueError(f"bound must be a positive number, such as 1e-6, not {bound!r}.")

        def answer(a: Floats, b: Floats) -> Answer:
            with keeping(a.dtype), np.errstate(all="ignore"):
                results = np.stack([np.asarray(function(x, y)) for x, y in zip(a, b, strict=True)])
            return Answer(results, bound or classical_bound(a.dtype, a.shape[2]), np.zeros(len(a), bool))

        return cls(name or getattr(function, "__name__", repr(function)), unit, answer)

    @classmethod
    def of_mixpert(cls, **options: Any) -> "Subject":
        """`mixpert.matmul` with these options, under `jit`. It is held to `tol` and to the bound that it proves."""
        options = {name: value for name, value in options.items() if value is not None and name != "fallback"}
        if set(options) == {"config"}:
            return cls(call_text(**options), "normwise", functools.partial(_fixed_answer, options["config"]))
        is_normwise = not Options(**options).needs_proof
        unit: Unit = "normwise" if is_normwise else "entrywise"
        answer = functools.partial(_answer, options, jnp.asarray)
        return cls(call_text(**options), unit, answer, not is_normwise, rounds_correctly=options.get("tol") == 0)

    @classmethod
    def of_words(cls, count: int = 2, **options: Any) -> "Subject":
        """Likewise, on wide numbers whose words are all full: each is `0.45 * u` times the one before it."""
        options = {name: value for name, value in options.items() if value is not None}
        is_normwise, operand = not Options(**options).needs_proof, functools.partial(_full_words, count)
        words = (
            f"mixpert.MultiWord(*({x} * (0.225 * np.finfo({x}.dtype).eps) ** i for i in range({count})))" for x in "ab"
        )
        name, answer = (
            call_text(**options).replace("a, b", ", ".join(words), 1),
            functools.partial(_answer, options, operand),
        )
        return cls(name, "normwise" if is_normwise else "entrywise", answer, not is_normwise, words=operand)


def _full_words(count: int, x: Floats) -> MultiWord:
    with keeping(x.dtype), np.errstate(all="ignore"):
        return MultiWord(x, *(x * (0.225 * np.finfo(x.dtype).eps) ** index for index in range(1, count)))


def call_text(**options: Any) -> str:
    """The call to `mixpert.matmul`, as Python."""
    arguments = (f", {name}={'mixpert.' * isinstance(value, Config)}{value!r}" for name, value in options.items())
    return f"mixpert.matmul(a, b{''.join(arguments)})".replace("'", '"')


def classical_bound(dtype: DTypeLike, inner: int) -> float:
    """Of any order of summation. A complex product is two real ones of twice the length."""
    return inner * float(jnp.finfo(dtype).eps) / 2 * (2 * 2**0.5 if np.dtype(dtype).kind == "c" else 1)


def fixed_bound(config: Config, dtype: DTypeLike, inner: int) -> float:
    """What `config=` alone guarantees on any input, relative to `norm2(row) * norm2(column)`."""
    return normwise_error(config, problem_of(dtype, inner))


def problem_of(dtype: DTypeLike, inner: int, rows: int = 1, columns: int = 1) -> Problem:
    return Problem(1, rows, inner, columns, np.dtype(dtype), np.dtype(dtype))


def refuse_exact_way(dtype: DTypeLike, tol: float | None, configs: Sequence[Config]) -> None:
    for options in (Options(tol=tol), *(Options(config=config) for config in configs)):
        if takes_exact_way(problem_of(dtype, 1), options):
            raise ValueError(
                f"{options.config or 'tol=0'} takes the exact way, which has no ladder of configurations to compare. "
                "Use accuracy.beyond, or `mixpert report --tol 0`."
            )


def keeping(dtype: DTypeLike) -> contextlib.AbstractContextManager[Any]:
    """A context in which JAX does not narrow `dtype`."""
    return jax.enable_x64(True) if jnp.finfo(dtype).bits == 64 else contextlib.nullcontext()


_compiled_matmul = jax.jit(matmul, static_argnames=("tol", "bound", "scheme", "config", "backend"))


def _answer(options: dict[str, Any], operand: Callable[[Floats], Any], a: Floats, b: Floats) -> Answer:
    with keeping(a.dtype):
        left, right = operand(a), operand(b)
        results: Any = jax.device_get(_compiled_matmul(left, right, **options))
        record = explain(left, right, **options)
    lost = record.unproven_rows + record.unproven_columns + record.non_finite_rows + record.non_finite_columns
    on_int8 = ~np.isin(np.arange(len(a)), [batch for batch, _ in lost]) & (record.way != "direct")
    return Answer(
        results,
        min(record.error_bound, record.tol or np.inf),
        on_int8,
        record.way == "usual" and record.bound == "entrywise",
    )


def _fixed_answer(config: Config, a: Floats, b: Floats) -> Answer:
    with keeping(a.dtype):
        results: Floats = np.asarray(matmul(a, b, config=config))
    return Answer(results, fixed_bound(config, a.dtype, a.shape[2]), np.ones(len(a), bool))


def native_subjects(dtype: DTypeLike) -> list[Subject]:
    """The device's own products. Precision matters only for 32-bit floats on an accelerator."""
    has_choices = jnp.finfo(dtype).bits == 32 and jax.default_backend() != "cpu"
    return [
        Subject.of_function(
            functools.partial(jnp.matmul, precision=precision),
            bound=1,  # TF32 and the like claim no more
            name=f'jnp.matmul(a, b, precision="{precision}")' if precision else "jnp.matmul(a, b)",
        )
        for precision in ((None, "high", "highest") if has_choices else (None,))
    ]
