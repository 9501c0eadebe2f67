"""What the command prints at its end."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from .jobs.bench import SIDE_BY_SIDE

_FAULTS = ("failed", "differs", "crashed", "hung")
_HEADER = "", "ms", "spread", "over highest", "over TF32x3, BF16x6", "error"
_LINE = "  {:22}{:>10}{:>8}{:>14}{:>21}{:>9}"


def faults(steps: Mapping[str, Any]) -> Iterator[str]:
    for name, step in steps.items():
        yield from (f"{name}: {item}: {x['outcome']}" for item, x in step["items"].items() if x["outcome"] in _FAULTS)
        if (outcome := step["attempts"][-1]["outcome"]) in _FAULTS:
            yield f"{name}: {outcome}"


def summary(stored: Mapping[str, Any]) -> Iterator[str]:
    steps, setting = stored["steps"], stored["setting"]
    yield f"\n{setting['device']}" + (": a rehearsal, whose times mean nothing" if setting["rehearsal"] else "")
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name, step in steps.items():
        if name.startswith(("checks", "tests", "wide", "sweep")):
            counts[" ".join(name.split()[:2])].update(x["outcome"] for x in step["items"].values() if "rates" not in x)
        if figures := step["items"].get(SIDE_BY_SIDE, {}).get("figures"):
            yield name
            yield from (_LINE.format(*row) for row in (_HEADER, *map(_row, figures)))
    yield from (f"{name}: {', '.join(f'{n} {outcome}' for outcome, n in x.items())}" for name, x in counts.items())
    yield from (f"{name} was not tried: {reason}" for name, reason in setting["obstacles"].items())
    if stored["tuning"]:
        yield f"The sweep's default is {stored['tuning']['default']}."
    yield from (f"Fault in {fault}" for fault in faults(steps))


def _row(x: Mapping[str, Any]) -> tuple[str, ...]:
    def shown(key: str, form: str) -> str:
        return "" if x[key] is None else format(float(x[key]), form)

    name = x.get("peer") or f"{x['method']} on {x['backend']}"
    ratios = shown("speedup", ".2f"), shown("speedup_over_tf32x3_and_bf16x6", ".2f")
    return (name, f"{1e3 * x['seconds']:.3f}", shown("spread", ".0%"), *ratios, shown("error", ".1e"))
