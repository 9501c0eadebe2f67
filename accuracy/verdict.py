"""The few sentences that open a report."""

from collections.abc import Sequence

from .._ways.explanation import percentage
from .beyond import Beyond
from .bounds import BoundMap
from .campaign import Campaign
from .diagnosis import Diagnosis
from .tables import Section, number, short_name

Found = Beyond | BoundMap | Campaign | Diagnosis

_LONGEST_CODE = 2000


def verdict(results: Sequence[Found]) -> Section:
    if not any(found.violated for found in results):
        calls = "\n".join(found.call for found in results if isinstance(found, Diagnosis))
        return Section("Verdict", " ".join(["No bound was violated.", *map(_summary, results)]), code=calls)
    cases = [str(case) for found in results for case in _violations(found) if case is not None]
    code = "\n\n".join(x if len(x) < _LONGEST_CODE else f"{x.splitlines()[-1]}; --json has a and b" for x in cases)
    return Section("Verdict", "A BOUND WAS VIOLATED. This is a fault in mixpert.", code=code)


def _violations(found: Found) -> list[object]:
    if isinstance(found, Campaign):
        return [*(finding.violation for finding in found.findings), found.einsums.first]
    return [row.search.violation for row in found.rows if row.kind != "native"] if isinstance(found, BoundMap) else []


def _summary(found: Found) -> str:
    if isinstance(found, Campaign):
        return f"The search tried {found.examples + found.einsums.examples:,} examples."
    if isinstance(found, Beyond):
        return f"With tol=0 in {found.dtype}, every checked entry is the float nearest the exact product."
    if isinstance(found, BoundMap):
        worst = (f"{number(x.search.entrywise)} for {short_name(x.name)}" for x in found.rows if x.kind != "fixed")
        return f"In {found.dtype} at K = {found.inner:,}, the worst error found over |a| @ |b| is {', '.join(worst)}."
    natives = ", ".join(f"{number(x.entrywise)} for {short_name(name)}" for name, x in found.native_errors.items())
    return (
        f"This call proves an error of at most {number(found.explanation.error_bound)} of |a| @ |b|, with "
        f"{percentage(found.explanation.int8_share)} of the entries on INT8. "
        f"Its measured error is {number(found.errors.entrywise)}, beside {natives}."
    )
