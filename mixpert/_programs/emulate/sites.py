"""The listing of a program's products."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, overload

from ..._engines.schemes import Config
from ..._jax.word_primitive import words_p
from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Equation, Jaxpr
from ..._jaxpr.sources import source_line
from ..._support.tables import table
from ..._ways.explanation import percentage
from .outline import SHARED, OutlineEntry, outline
from .products import avals, is_mixperts, sizes
from .stand_in import stand_in_p
from .work import work_of

_NAME_WIDTH = 28
_AFTER_WIDTH = 12

OUTSIDE = "it is outside emulate"

_Sources: TypeAlias = frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Site:
    """One product in a program.

    Attributes:
        name: Its scopes and the calls and loops around it. Sites that run as one product are joined by " + ".
        source: The file and line that made it.
        shapes: Those of its operands.
        dtype: That of its result.
        sizes: The batch, rows, inner size and columns of its matrix products, or None if they are hidden.
        work: Its multiply-adds in one call of the program. A listing counts a `while_loop`'s body once.
        work_share: The same, as a fraction of the program's.
        work_per_call: Its multiply-adds each time that it runs. If that is not known, it is None and `work` is 0.
        depends_on: The nearest sites whose results reach its operands.
        native_because: Why it does not run on INT8, or None.
        is_out_of_reach: Whether it stays native whatever the options.
        is_unreached: Whether `strict=True` would refuse it.
        is_open: Whether `emulate` or a plan can still choose how it runs.
        calls: How often it ran. This and the rest are None or empty except from `explain`.
        configs: How often each configuration ran, with "direct" for that way and None for any other call off INT8.
        int8_share: The worst of its calls'.
        int8_shares: Each call's, in order.
        reason: `Explanation.reason` of the worst call.
    """

    name: str
    source: str
    shapes: tuple[tuple[int, ...], ...]
    dtype: str
    sizes: tuple[int, int, int, int] | None
    work: int
    work_share: float = 0.0
    work_per_call: int | None = None
    depends_on: tuple[str, ...]
    native_because: str | None
    is_out_of_reach: bool = False
    is_unreached: bool
    is_open: bool
    calls: int | None = None
    configs: dict[Config | Literal["direct"] | None, int] = dataclasses.field(default_factory=dict, hash=False)
    int8_share: float | None = None
    int8_shares: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    reason: str | None = None


class Sites(Sequence[Site]):
    """A program's sites in order. It is indexed by position or by name, and prints as a table."""

    def __init__(self, sites: Sequence[Site]) -> None:
        total = sum(site.work for site in sites) or 1
        self._sites = tuple(dataclasses.replace(site, work_share=site.work / total) for site in sites)

    def __len__(self) -> int:
        return len(self._sites)

    def __iter__(self) -> Iterator[Site]:
        return iter(self._sites)

    @overload
    def __getitem__(self, key: int | str) -> Site: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[Site]: ...
    def __getitem__(self, key: int | str | slice) -> Site | Sequence[Site]:
        if not isinstance(key, str):
            return self._sites[key]
        for site in self:
            if key == site.name or key in site.name.split(SHARED):
                return site
        raise KeyError(f"No site is named {key!r}. The names are {', '.join(repr(site.name) for site in self)}.")

    @property
    def int8_share(self) -> float | None:
        """From `explain`, the fraction of all the known multiply-adds that INT8 served."""
        if all(site.calls is None for site in self):
            return None
        served = sum(site.work * sum(site.int8_shares) / len(site.int8_shares) for site in self if site.int8_shares)
        total = sum(site.work for site in self)
        return served / total if total else 0.0

    def __repr__(self) -> str:
        if not self:
            return "No products."
        numbers = {site.name: str(index) for index, site in enumerate(self)}
        shown = [site for site in self if site.work or (site.work_per_call is None and site.calls != 0)]
        rows = [
            {
                "#": numbers[site.name],
                "site": "\n+ ".join(_shortened(x.split("/"), "/", _NAME_WIDTH) for x in site.name.split(SHARED)),
                "source": site.source,
                "operands": describe_operands(site.shapes, site.dtype),
                "work": "?" if site.work_per_call is None else f"{site.work_share:.1%}",
                "after": _shortened([numbers[x.name] for x in shown if x.name in site.depends_on], ",", _AFTER_WIDTH),
                "calls": "" if site.calls is None else str(site.calls),
                "configs": "\n".join(f"{config or 'fallback'} x{count}" for config, count in site.configs.items()),
                "on INT8": "" if site.int8_share is None else percentage(site.int8_share),
            }
            for site in shown
        ]
        remarks: dict[str, list[str]] = {}
        for site in shown:
            if (
                remark := f"Native: {site.native_because}."
                if site.native_because
                else site.int8_share != 1 and site.reason
            ):
                remarks.setdefault(remark, []).append(numbers[site.name])
        notes = [f"{', '.join(own)}: {remark}" for remark, own in remarks.items()]
        return "\n".join([*([table(rows)] if rows else []), *notes, *self._totals(shown)])

    def _totals(self, shown: Sequence[Site]) -> Iterator[str]:
        if folded := len(self) - len(shown):
            yield f"Not shown: {_counted(folded)} with no work in this call."
        if self.int8_share is not None:
            unknown = sum(site.work_per_call is None for site in shown)
            work = f"the known work, which leaves out {_counted(unknown)}" if unknown else "the work"
            yield f"INT8 served {percentage(self.int8_share)} of {work}."
        if any(site.native_because == OUTSIDE for site in self) and not any(site.configs for site in self):
            yield "To emulate it, call explain(mixpert.emulate(fn), *args), or give explain an option such as tol=1e-6."


def _shortened(parts: Sequence[str], separator: str, width: int) -> str:
    """Joined, less as many of the first as do not fit."""
    texts = [separator.join(["..."] * (start > 0) + list(parts[start:])) for start in range(max(len(parts), 1))]
    return next((text for text in texts if len(text) <= width), texts[-1])


def _counted(sites: int) -> str:
    return f"{sites} site{'s' * (sites > 1)}"


def located(name: str, source: str) -> str:
    return f"{name} at {source}" if source else name


def describe_operands(shapes: Sequence[Sequence[int]], dtype: str) -> str:
    return f"{dtype} " + " @ ".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


class _Place(NamedTuple):
    prefix: str
    repeats: int
    source: str  # the caller's, for products made inside JAX's own compiled functions

    def inside(self, step: OutlineEntry, key: str) -> "_Place":
        source = source_line(step.eqn) or self.source
        return _Place(self.prefix + step.prefixes.get(key, ""), self.repeats * _repeats(step.eqn, key), source)


def list_sites(jaxpr: Jaxpr, is_exact: bool = False) -> Sites:
    survey = _Survey(is_exact)
    survey.visit(jaxpr, _Place("", 1, ""), [frozenset()] * len(jaxprs.opened(jaxpr).invars))
    order = {name: index for index, name in enumerate(survey.found)}
    return Sites([_site(name, *found, order) for name, found in survey.found.items()])


def _site(name: str, step: OutlineEntry, place: _Place, sources: _Sources, order: dict[str, int]) -> Site:
    eqn, product = step.eqn, step.product
    assert product is not None
    is_visible = product.is_visible
    kept = "emulate keeps it native" if step.is_settled and not is_mixperts(eqn) else None
    operands: Sequence[Any] = avals(eqn)[:2] if is_visible else [x.aval for x in eqn.invars[:2]]
    work = work_of(eqn, product)
    return Site(
        name=name,
        source=source_line(eqn) or place.source,
        shapes=tuple(getattr(x, "shape", ()) for x in operands),
        dtype=_type_name(eqn),
        sizes=sizes(eqn) if is_visible and work is not None else None,
        work=place.repeats * (work or 0),
        work_per_call=work,
        depends_on=tuple(sorted(sources, key=order.__getitem__)),
        native_because=product.native_because or kept,
        is_out_of_reach=product.native_because is not None,
        is_unreached=product.is_unreached,
        is_open=step.is_open,
    )


def _type_name(eqn: Equation) -> str:
    if not eqn.outvars:
        return ""
    result: Any = eqn.outvars[0].aval
    if eqn.primitive is not words_p:
        return str(result.dtype)
    return f"{'DoubleWord' if len(eqn.outvars) == 2 else f'{len(eqn.outvars)} words'} of {result.dtype}"


class _Survey:
    """Follows, for each value, the nearest sites that it comes from."""

    def __init__(self, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.found: dict[str, tuple[OutlineEntry, _Place, _Sources]] = {}

    def visit(self, jaxpr: Jaxpr, place: _Place, inputs: Sequence[_Sources]) -> list[_Sources]:
        known = dict(zip(jaxprs.opened(jaxpr).invars, inputs, strict=True))

        def read(atoms: Sequence[Any]) -> list[_Sources]:
            return [frozenset() if jaxprs.is_literal(x) else known.get(x, frozenset()) for x in atoms]

        for step in outline(jaxpr, self.is_exact):
            sources = read(step.eqn.invars[:1] if step.eqn.primitive is stand_in_p else step.eqn.invars)
            if step.product:
                self.found[step.name(place.prefix)] = step, place, _union(sources)
                results = [frozenset([step.name(place.prefix)])] * len(step.eqn.outvars)
            elif any(step.prefixes.values()):
                results = self._visit_container(step, place, sources)
            else:
                results = [_union(sources)] * len(step.eqn.outvars)
            known.update(zip(step.eqn.outvars, results, strict=True))
        return read(jaxprs.opened(jaxpr).outvars)

    def _visit_container(self, step: OutlineEntry, place: _Place, sources: list[_Sources]) -> list[_Sources]:
        eqn = step.eqn
        first, carries = _carried(eqn)
        while True:
            results: list[_Sources] = [frozenset()] * len(eqn.outvars)
            for key, jaxpr in jaxprs.inner_jaxprs(eqn.params).items():
                count = len(jaxprs.opened(jaxpr).invars)
                is_aligned = key in ("jaxpr", "call_jaxpr", "body_jaxpr") or key.isdigit()
                is_aligned = is_aligned and count <= len(sources)
                inputs = sources[len(sources) - count :] if is_aligned else [_union(sources)] * count
                outputs = self.visit(jaxpr, place.inside(step, key), inputs)
                if key not in ("cond_jaxpr", *_ONLY_FOR_DERIVATIVES):
                    outputs = outputs if len(outputs) == len(results) else [_union(outputs)] * len(results)
                    results = [a | b for a, b in zip(results, outputs, strict=True)]
            fed_back = [a | b for a, b in zip(sources[first : first + carries], results, strict=False)]
            if fed_back == sources[first : first + carries]:
                return results
            sources[first : first + carries] = fed_back


# The parts of `custom_linear_solve` that do not run when it is evaluated.
_ONLY_FOR_DERIVATIVES = ("matvec", "vecmat", "transpose_solve")


def _repeats(eqn: Equation, key: str) -> int:
    return 0 if key in _ONLY_FOR_DERIVATIVES else int(eqn.params["length"]) if eqn.primitive.name == "scan" else 1


def _carried(eqn: Equation) -> tuple[int, int]:
    """The position and number of the inputs that a loop's first outputs replace."""
    if eqn.primitive.name == "scan":
        return jaxprs.scan_layout(eqn)
    return (len(eqn.invars) - len(eqn.outvars), len(eqn.outvars)) if eqn.primitive.name == "while" else (0, 0)


def _union(sources: Sequence[_Sources]) -> _Sources:
    return frozenset[str]().union(*sources)
