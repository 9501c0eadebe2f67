"""Reading and rebinding JAX's traced programs. What has no stability promise, or differs by version, is kept here."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple, TypeAlias, cast

import jax
from jax import export
from jax.extend import core, linear_util, source_info_util
from jax.interpreters import partial_eval

Equation: TypeAlias = core.JaxprEqn
Jaxpr: TypeAlias = Any
"""An open or a closed jaxpr. JAX 0.10 has a class for each."""
_Closed: Any = core.ClosedJaxpr  # type: ignore[attr-defined, unused-ignore]
Atom: TypeAlias = Any
Function: TypeAlias = Callable[..., Sequence[Any]]


def is_jaxpr(value: object) -> bool:
    return isinstance(value, core.Jaxpr | _Closed)


def is_literal(atom: Atom) -> bool:
    return isinstance(atom, core.Literal)


def opened(jaxpr: Jaxpr) -> core.Jaxpr:
    """Return the open jaxpr, which lacks the values of its constants."""
    result: core.Jaxpr = jaxpr.jaxpr if isinstance(jaxpr, _Closed) else jaxpr
    return result


def has_symbolic_sizes(eqn: Equation) -> bool:
    return any(export.is_symbolic_dim(size) for x in eqn.invars for size in getattr(x.aval, "shape", ()))


def variables(atoms: Sequence[Atom]) -> list[Atom]:
    return [atom for atom in atoms if not is_literal(atom)]


def inner_jaxprs(params: dict[str, Any]) -> dict[str, Jaxpr]:
    """Return the jaxprs among an equation's parameters, by the parameter's name, or by field or position in a tuple."""
    found = {}
    for name, value in params.items():
        keyed = zip(_keys(value), value, strict=True) if isinstance(value, tuple) else [(name, value)]
        found.update({key: x for key, x in keyed if is_jaxpr(x)})
    return found


def with_inner_jaxprs(params: dict[str, Any], replaced: dict[str, Jaxpr]) -> dict[str, Any]:
    def replace(name: str, value: Any) -> Any:
        if not isinstance(value, tuple) or not any(map(is_jaxpr, value)):
            return replaced.get(name, value)
        items = [replaced.get(key, x) for key, x in zip(_keys(value), value, strict=True)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)

    return {name: replace(name, value) for name, value in params.items()}


def _keys(value: tuple[Any, ...]) -> Sequence[str]:
    return getattr(value, "_fields", [str(index) for index in range(len(value))])


def retraced(jaxpr: Jaxpr, fn: Function, avals: Sequence[Any] | None = None) -> Jaxpr:
    """Trace `fn` to a jaxpr that can stand in for this one. By default it has the same inputs."""
    traced = jax.make_jaxpr(fn)(*avals or (x.aval for x in opened(jaxpr).invars))
    return traced if isinstance(jaxpr, _Closed) else traced.jaxpr


def without_dead_code(jaxpr: Jaxpr, outputs: Collection[int] | None = None) -> Jaxpr:
    """Return the jaxpr with only the steps that these outputs need. By default all the outputs are kept."""
    own = opened(jaxpr)
    is_kept = [outputs is None or index in outputs for index in range(len(own.outvars))]
    return _Closed(partial_eval.dce_jaxpr(own, is_kept, True)[0], jaxpr.consts)


def hoisted(jaxpr: Jaxpr, stays: Callable[[Any], bool]) -> tuple[Jaxpr, list[Any]]:
    """Turn the constants for which `stays` is false into the first inputs. Return that jaxpr and those constants."""
    own, pairs = opened(jaxpr), list(zip(opened(jaxpr).constvars, jaxpr.consts, strict=True))
    kept, moved = ([pair for pair in pairs if stays(pair[1]) == side] for side in (True, False))
    inputs, names = [*(var for var, _ in moved), *own.invars], own.debug_info.with_unknown_names()
    changed = core.Jaxpr([var for var, _ in kept], inputs, own.outvars, own.eqns, own.effects, names, own.is_high)
    return _Closed(changed, [x for _, x in kept]), [x for _, x in moved]


def as_function(jaxpr: Jaxpr) -> Function:
    closed = jaxpr if isinstance(jaxpr, _Closed) else _Closed(jaxpr, ())
    return cast(Function, core.jaxpr_as_fun(closed))


def all_equations(jaxpr: Jaxpr) -> Iterator[Equation]:
    """Yield the equations at any depth. Those of a jaxpr that is called several times come once."""
    waiting, seen = [opened(jaxpr)], set[int]()
    while waiting:
        for eqn in waiting.pop().eqns:
            yield eqn
            inner = {id(own): own for own in map(opened, inner_jaxprs(eqn.params).values())}
            waiting += (own for key, own in inner.items() if key not in seen)
            seen.update(inner)


def is_differentiated(x: Any) -> bool:
    """Whether a derivative is the innermost transformation of this value."""
    return isinstance(x, jax.core.Tracer) and type(x).__name__ in ("JVPTracer", "LinearizeTracer")


def wrapped_values(x: Any) -> list[Any]:
    """What the tracers of `vmap`, `grad` and `shard_map` hold, at any depth."""
    if not isinstance(x, jax.core.Tracer) or isinstance(x, partial_eval.DynamicJaxprTracer):
        return [x]
    inner = (held for name in ("val", "primal", "tangent") if (held := getattr(x, name, None)) is not None)
    return [value for own in inner for value in wrapped_values(own)]


def lowered_jaxpr(eqn: Equation) -> Jaxpr | None:
    """What an opaque high-level primitive turns into when it is compiled."""
    if eqn.primitive.name != "call_hi_primitive":
        return None
    return jax.make_jaxpr(lambda *args: eqn.primitive.to_lojax(*args, **eqn.params))(*(x.aval for x in eqn.invars))


def rebind(eqn: Equation, args: Sequence[Any], params: dict[str, Any] | None = None) -> list[Any]:
    """Apply an equation's primitive to other operands, and to other parameters if they are given."""
    result = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params if params is None else params))
    return list(result) if eqn.primitive.multiple_results else [result]


def shard_map_like(eqn: Equation, body: Function, args: Sequence[Any]) -> list[Any]:
    """Run `body` in a `shard_map` with this equation's settings.

    The body of a `shard_map` can only be traced by another one, which knows how its values vary.
    """
    settings = {name: eqn.params[name] for name in ("mesh", "in_specs", "out_specs", "check_vma")}
    return list(
        jax.shard_map(lambda *xs: tuple(body(*xs)), axis_names=eqn.params["newly_manual_axes"], **settings)(*args)
    )


def has_custom_derivative(eqn: Equation) -> bool:
    """Whether the equation carries a custom derivative rule."""
    return "jvp_jaxpr_fun" in eqn.params or "bwd" in eqn.params


def with_rules_wrapped(
    params: dict[str, Any], wrap: Callable[[Callable[..., Any]], Callable[..., Any]]
) -> dict[str, Any]:
    """Apply `wrap` to the custom derivative rules. They are traced only when needed, so they cannot be rewritten."""

    def wrap_thunk(thunk: Callable[..., Any], *zeros: bool) -> tuple[Any, ...]:
        jaxpr, consts, *rest = thunk(*zeros)
        inputs = [*jaxpr.constvars, *jaxpr.invars][len(consts) :]
        rule = wrap(core.jaxpr_as_fun(_Closed(jaxpr, consts)))
        traced = jax.make_jaxpr(rule)(*(x.aval for x in inputs))
        return traced.jaxpr, traced.consts, *rest

    def wrapped(name: str) -> Any:
        rule = params[name].call_wrapped
        fn = wrap(rule) if name == "bwd" else lambda *zeros: wrap_thunk(rule, *zeros)
        return linear_util.wrap_init(fn, debug_info=params[name].debug_info)

    return params | {name: wrapped(name) for name in ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd") if name in params}


class ScanLayout(NamedTuple):
    constants: int
    carries: int


def scan_layout(eqn: Equation) -> ScanLayout:
    """Count a scan's constants and carries from the ranks, since the parameters that hold them differ by version."""
    body = opened(eqn.params["jaxpr"])

    def unsliced(outer: Sequence[Atom], inner: Sequence[Atom]) -> int:
        ranks = ([getattr(x.aval, "ndim", 0) for x in atoms] for atoms in (outer, inner))
        return sum(a == b for a, b in zip(*ranks, strict=True))

    carries = unsliced(eqn.outvars, body.outvars)
    return ScanLayout(unsliced(eqn.invars, body.invars) - carries, carries)


def scopes(eqn: Equation) -> list[str]:
    return [x.name for x in eqn.source_info.name_stack.stack if type(x).__name__ == "Scope"]


def is_transposed(eqn: Equation) -> bool:
    return any(type(x).__name__ == "Transform" and x.name == "transpose" for x in eqn.source_info.name_stack.stack)


def frames_of(eqn: Equation) -> list[Any]:
    """Return the frames of the Python calls that made an equation, the innermost first."""
    return list(eqn.source_info.traceback.frames) if eqn.source_info.traceback else []


def codes_of(eqn: Equation) -> Iterator[CodeType]:
    """Yield the code objects of an equation's frames, as far out as the trace of its own jaxpr.

    The frames beyond that are of the call that first traced a cached function.
    """
    codes: list[CodeType] = eqn.source_info.traceback.raw_frames()[0] if eqn.source_info.traceback else []
    return itertools.takewhile(lambda code: not code.co_name.startswith("trace_to_jaxpr"), codes)


def function_of(jaxpr: Jaxpr) -> tuple[str, str]:
    """The name and the file of the function that was traced."""
    name, _, place = (opened(jaxpr).debug_info.func_src_info or "").partition(" at ")
    return name, place.rpartition(":")[0]


@contextlib.contextmanager
def in_place_of(eqn: Equation, scope: str | None = None) -> Iterator[None]:
    """What is bound inside takes the equation's source line and context, and its scopes unless one is given."""
    outer = source_info_util.current_name_stack()
    names = outer + eqn.source_info.name_stack if scope is None else outer.extend(scope)
    with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
        yield
