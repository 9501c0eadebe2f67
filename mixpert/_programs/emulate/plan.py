"""A setting for each site of a program, and its file."""

import dataclasses
import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import PlanError
from ..._options import BoundName, Options, SchemeName
from ..._support.atomic import replacing
from ..._support.tables import table
from .sites import Site, describe_operands

_FORMAT = "mixpert plan"
_VERSION = 1
_LARGEST_FILE = 64 << 20
_MOST_NAMES_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class PlannedSite:
    """`tol` is the tolerance that is proven on each call, or None for the native product.

    The other fields are the `Site`'s, as it was on the first sample.
    """

    name: str
    tol: float | None
    source: str
    dtype: str
    shapes: tuple[tuple[int, ...], ...]
    sizes: tuple[int, ...]
    work_share: float

    @classmethod
    def of(cls, site: Site, tol: float | None) -> "PlannedSite":
        return cls(tol=tol, **{x.name: getattr(site, x.name) for x in dataclasses.fields(cls) if x.name != "tol"})

    def difference(self, site: Site) -> str | None:
        """A tolerance holds at any size, so a batch or a sequence may change. A product that keeps none is another."""
        assert site.sizes is not None
        keeps_a_size = any(a == b for a, b in zip(self.sizes[1:], site.sizes[1:], strict=True))
        if self.dtype == site.dtype and keeps_a_size:
            return None
        planned, found = (describe_operands(x.shapes, x.dtype) for x in (self, site))
        return f"planned as {planned}, but is {found}"


def plannable(sites: Sequence[Site]) -> list[Site]:
    """A plan lists no factorization, and keeps them native."""
    return [site for site in sites if site.is_open and site.sizes is not None]


def differences(planned_sites: Sequence[PlannedSite], sites: Sequence[Site]) -> str:
    """A line for each site that differs."""
    found = {site.name: site for site in plannable(sites)}
    lines = []
    for planned in planned_sites:
        site = found.pop(planned.name, None)
        if difference := planned.difference(site) if site else "in the plan, but not in the function":
            lines.append(f"{planned.name}: {difference}")
    lines += [
        f"{name}: in the function{site.source and ' at ' + site.source}, but not in the plan"
        for name, site in found.items()
    ]
    if len(lines) > _MOST_NAMES_SHOWN:
        lines[_MOST_NAMES_SHOWN:] = [f"and {len(lines) - _MOST_NAMES_SHOWN} more"]
    return "".join(f"\n  {line}" for line in lines)


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """What `tune` returns and `emulate(fn, plan=plan)` applies.

    Attributes:
        sites: The setting of each site.
        tol: The limit that was asked for on the output's error.
        error: The output's worst error, as measured on the samples. It is not proven for other input.
        speedup: The native function's time over the plan's, both compiled, as measured on `device`.
        operations: The multiply-adds on the samples, counted as `cost="operations"` does.
        scheme: The scheme that the sites are held to, if any.
        bound: The unit of the sites' tolerances.
        cost: What was minimized, "time" or "operations".
        runs: How many settings of the program the search ran.
        device: Where it ran.
    """

    sites: tuple[PlannedSite, ...]
    tol: float
    error: float
    speedup: float
    operations: int
    scheme: SchemeName | None
    bound: BoundName = "entrywise"
    cost: str
    runs: int
    device: str

    def settings(self, options: Options) -> tuple[tuple[str, Options | None], ...]:
        shared = dataclasses.replace(options, scheme=self.scheme, bound=self.bound)
        return tuple((x.name, None if x.tol is None else dataclasses.replace(shared, tol=x.tol)) for x in self.sites)

    def check_fits(self, sites: Sequence[Site]) -> None:
        if lines := differences(self.sites, sites):
            raise PlanError(f"The plan does not fit this function:{lines}\nTune this function for a plan of its own.")

    def __repr__(self) -> str:
        rows = [
            {
                "site": site.name,
                "source": site.source,
                "operands": describe_operands(site.shapes, site.dtype),
                "work": f"{site.work_share:.1%}",
                "setting": "native"
                if site.tol is None
                else f"tol={site.tol:.2g}" + " normwise" * (self.bound == "normwise"),
            }
            for site in self.sites
        ]
        return (
            f"{table(rows) if rows else 'No sites.'}\n"
            f"error    {self.error:.3g} (tol {self.tol:.3g}), measured on the samples and not proven\n"
            f"speedup  {self.speedup:.3g} times native, measured on {self.device}"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON. A file that is already at `path` is replaced whole or not at all."""
        fields = {"format": _FORMAT, "version": _VERSION, **dataclasses.asdict(self)}
        if self.bound == "entrywise":
            del fields["bound"]
        sites = ",".join(f"\n    {json.dumps(site)}" for site in fields.pop("sites"))
        head = "".join(f"  {json.dumps(name)}: {json.dumps(value)},\n" for name, value in fields.items())
        try:
            with replacing(Path(path)) as file:
                file.write(f'{{\n{head}  "sites": [{sites}\n  ]\n}}\n'.encode())
        except OSError as error:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Read what `save` wrote. Raises `PlanError` for a damaged file, or one from a newer mixpert."""
        with Path(path).open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        try:
            if len(content) > _LARGEST_FILE:
                raise ValueError(f"it is larger than {_LARGEST_FILE >> 20} MiB")
            fields = json.loads(content)
            if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
                raise ValueError(f'it does not have "format": "{_FORMAT}"')
            version = _count(fields, "version")
            if version <= _VERSION:
                return _parse(fields)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise PlanError(f"{path} is damaged or is not a plan: {error}. Restore it, or tune again.") from None
        raise PlanError(
            f"{path} is a plan in format {version}, and this mixpert reads up to {_VERSION}. "
            "Upgrade mixpert, or tune again."
        )


def _field(fields: object, name: str, *types: type) -> Any:
    if not isinstance(fields, dict) or name not in fields:
        raise ValueError(f'"{name}" is missing')
    if type(fields[name]) not in types:
        raise ValueError(f'"{name}" cannot be {json.dumps(fields[name])[:40]}')
    return fields[name]


def _number(fields: object, name: str) -> float:
    if not math.isfinite(value := float(_field(fields, name, int, float))):
        raise ValueError(f'"{name}" cannot be {value}')
    return value


def _count(fields: object, name: str) -> int:
    if (value := int(_field(fields, name, int))) < 0:
        raise ValueError(f'"{name}" cannot be {value}')
    return value


def _sizes(values: object, name: str) -> tuple[int, ...]:
    return tuple(_count({name: x}, name) for x in _field({name: values}, name, list))


def _parse_site(fields: object) -> PlannedSite:
    site = PlannedSite(
        name=_field(fields, "name", str),
        tol=Options(tol=_field(fields, "tol", int, float, type(None))).tol,
        source=_field(fields, "source", str),
        dtype=_field(fields, "dtype", str),
        shapes=tuple(_sizes(shape, "shapes") for shape in _field(fields, "shapes", list)),
        sizes=_sizes(_field(fields, "sizes", list), "sizes"),
        work_share=_number(fields, "work_share"),
    )
    if len(site.sizes) != 4:
        raise ValueError(f'"sizes" of {site.name} must have 4 numbers')
    return site


def _parse(fields: dict[str, Any]) -> Plan:
    sites = tuple(map(_parse_site, _field(fields, "sites", list)))
    if len({site.name for site in sites}) < len(sites):
        raise ValueError("two sites have the same name")
    bound = Options(bound=fields.get("bound", "entrywise")).bound
    for site in sites:
        Options(tol=site.tol, bound=bound).tolerance(site.dtype)
    return Plan(
        sites=sites,
        tol=_number(fields, "tol"),
        error=_number(fields, "error"),
        speedup=_number(fields, "speedup"),
        operations=_count(fields, "operations"),
        scheme=Options(scheme=_field(fields, "scheme", str, type(None))).scheme,
        bound=bound,
        cost=_field(fields, "cost", str),
        runs=_count(fields, "runs"),
        device=_field(fields, "device", str),
    )
