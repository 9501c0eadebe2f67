"""The exact product on INT8 units: in one pass through the stages where the integers fit, and else in bands."""

from dataclasses import dataclass

from jax import Array, lax

from ..._arithmetic.floats import real_type
from ..backends.interface import Backend, Recipe
from ..fitted import Fitted
from ..interface import Spanned
from ..operand import Operand, Planes
from ..problem import Problem
from ..schemes import Config, scheme_of
from . import bands, stages
from .thin import sum_directly


def recipe_for(problem: Problem, size: Fitted) -> Recipe:
    dtype = real_type(problem.result_type)
    return scheme_of(size.configs[0]).recipe(size.configs, size.rung, problem.real_inner, dtype)


@dataclass(frozen=True)
class Int8Engine:
    backend: Backend

    def prepare(self, problem: Problem, operand: Operand, config: Config) -> Planes:
        return stages.planes_of(
            self.backend, recipe_for(problem, Fitted([config])), operand.inputs(operand.scales), keep=True
        )

    def multiply(self, problem: Problem, left: Operand, right: Operand, size: Fitted | Spanned) -> list[Array]:
        inputs = left.inputs(left.scales), right.inputs(right.scales)
        if isinstance(size, Fitted):
            if size.is_direct:
                return [sum_directly(self.backend, problem, size.configs[0], *inputs)]
            return [stages.multiply(self.backend, recipe_for(problem, size), *inputs)]

        schedule = size.schedule
        assert schedule is not None

        def in_bands() -> list[Array]:
            return bands.multiply(self.backend, problem, schedule, *inputs)

        if (fitted := schedule.one_pass) is None:
            return in_bands()
        return list(lax.cond(schedule.is_one_pass, lambda: self.multiply(problem, left, right, fitted), in_bands))
