"""`emulate` and `sites`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import jax
import numpy as np

from ..._engines.schemes import Config
from ..._errors import UnreachedWarning, warn_caller
from ..._jaxpr.program import check_callable
from ..._options import BackendName, BoundName, FallbackName, Options, SchemeName
from .plan import Plan
from .reach import check_reached, shortfall
from .residuals import trace_with_terms
from .rewrite import Policy, evaluate
from .sites import Site, Sites, list_sites

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@overload
def emulate(fn: Callable[Parameters, Result], /, **options: Any) -> Callable[Parameters, Result]: ...
@overload
def emulate(**options: Any) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]: ...
def emulate(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    plan: Plan | None = None,
    where: Callable[[Site], bool] | None = None,
    strict: bool = False,
    share_operands: bool = True,
    tol: float | None = None,
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    config: Config | None = None,
    backend: BackendName | None = None,
    fallback: FallbackName = "allow",
    **unknown: Any,
) -> Any:
    """Return `fn` with every floating-point matrix product and convolution on INT8. It is also a decorator.

    Large Cholesky and LU factorizations and triangular solves run in blocks, whose updates are such products.

    Like `jax.grad`, it traces `fn` on each call and compiles nothing as a whole: put `jax.jit` around it.
    It gives an `UnreachedWarning`, once, if it can move no product or must leave most of the known work native.

    Args:
        fn: Any function that JAX can trace, or a model. Arguments that are not arrays are passed on as they are.
        plan: From `tune`. It sets each site's tolerance, so only `backend` and `fallback` can go with it.
        where: Takes a `Site`, and returns whether to move it. The others stay native.
        strict: Raise `UnreachedError` if a product is hidden, as in an eigendecomposition.
        share_operands: Run products with a common operand and equal options, such as Q, K and V, as one.
        tol, bound, scheme, config, backend, fallback: As for `matmul`, for each product. Products of 16-bit floats
            move only under `tol=0`.
    """
    if unknown:
        raise TypeError(f"emulate has no option {', '.join(unknown)}. Pass the function's own arguments to the result.")
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend, fallback=fallback)
    if where is not None and not callable(where):
        raise TypeError(f"where must be a function of a Site, such as lambda site: site.work > 1e6, not {where!r}.")
    if plan is not None:
        _check_plan(plan, options)
    policy = Policy(
        options, plan.settings(options) if plan is not None else (), strict, share_operands, plan is None, where
    )

    def transform(fn: Callable[..., Any]) -> Callable[..., Any]:
        check_callable(fn)
        looked_at: set[tuple[Any, ...]] = set()  # the types and shapes of the arguments
        has_warned = False

        @functools.wraps(fn, updated=())
        def emulated(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_warned
            program = trace_with_terms(fn, args, kwargs)
            listing = functools.cache(lambda: policy.sites_of(program.jaxpr))
            if strict:
                check_reached(listing())
            if plan is not None:
                plan.check_fits(listing())
            if not has_warned and (types := tuple((x.dtype, x.shape) for x in program.inputs)) not in looked_at:
                looked_at.add(types)
                if message := shortfall(listing()):
                    has_warned = True
                    warn_caller(message, UnreachedWarning)
            return program.finish(evaluate(program.jaxpr, policy.applied_to(program.jaxpr), *program.inputs))

        return emulated

    return transform if fn is None else transform(fn)


def _check_plan(plan: object, options: Options) -> None:
    if not isinstance(plan, Plan):
        raise TypeError(f"plan must come from mixpert.tune or mixpert.Plan.load(path), not be a {type(plan).__name__}.")
    if options != Options(backend=options.backend, fallback=options.fallback):
        raise ValueError("A plan sets each site's accuracy. Leave out tol, bound, scheme and config, or the plan.")


def sites(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Sites:
    """List the products of `fn(*args, **kwargs)`, with those that `emulate` leaves native and why.

    Nothing runs, so a `jax.ShapeDtypeStruct` may stand for an array.
    """

    def stand_in(x: Any) -> Any:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, jax.ShapeDtypeStruct) else x

    if any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves((args, kwargs))):
        args, kwargs = jax.tree.map(stand_in, (args, kwargs))
    return list_sites(trace_with_terms(fn, args, kwargs).jaxpr)
