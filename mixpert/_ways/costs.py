"""The seconds that `scheme="fastest"` expects of each route, from a device's rates."""

from .._engines.backends.tuning import Rates
from .._engines.problem import Problem
from .._engines.schemes import Config
from .fallback.products import Fallback

_LAUNCHES = 30  # of the usual way
_PASSES = 3  # over each operand

# A multiply-add, in those of a float64 product. They were measured on CPUs.
_FALLBACK_TERM = {"trees": 5, "compensated": 100}
_DIRECT_TERM = {4: 12, 8: 40}  # by the bytes of a real value


def int8_bytes(config: Config, problem: Problem) -> int:
    """The bytes that the usual way moves. Each plane is written and then read."""
    size, planes = problem.working_real_type.itemsize, 2 * config.products
    return _elements(problem) * (_PASSES * size + planes) + problem.entries * problem.parts**2 * (planes + size)


def int8_seconds(config: Config, problem: Problem, rates: Rates) -> float:
    products = config.products * _terms(problem) * rates.int8
    return products + int8_bytes(config, problem) * rates.byte + _LAUNCHES * rates.launch


def fallback_seconds(fallback: Fallback, problem: Problem, rates: Rates) -> float:
    size = fallback.dtype.itemsize // problem.parts
    rate = rates.float32 if size == 4 else rates.float64 * _FALLBACK_TERM.get(fallback.name, 1)
    copied = (_elements(problem) + problem.entries * problem.parts) * (fallback.name != "native")
    return _terms(problem) * rate + copied * size * rates.byte + rates.launch


def direct_seconds(problem: Problem, rates: Rates) -> float:
    return _terms(problem) * rates.float64 * _DIRECT_TERM[problem.working_real_type.itemsize] + rates.launch


def _terms(problem: Problem) -> int:
    return problem.entries * problem.inner * problem.parts**2


def _elements(problem: Problem) -> int:
    return problem.batch * problem.real_inner * (problem.rows + problem.columns)
