"""An audit as text that fits a screen, as HTML and as JSON."""

import dataclasses
import html
import json
import math
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._arithmetic.floats import precision, unit_roundoff
from .findings import Cancellation, Event, Line, Output, Remedy, digits_in, digits_of, usual_loss, weakest_of
from .reference import Doubt

_WIDTH = 100
_MOST_OUTPUTS, _MOST_LINES, _MOST_CANCELLATIONS = 3, 4, 2

_DOUBTS: dict[Doubt, str] = {
    "no floats": "the function returns no floating-point value, or only empty arrays. "
    "Return the floats from which its result is made.",
    "unsettled": "the reference does not settle in 4 words (64 digits). The function may be chaotic, or have "
    "an output that is not unique, such as the vectors of a repeated eigenvalue.",
    "unsettled on the way": "the reference does not settle in 4 words (64 digits). Two runs end alike, but differ on "
    "the way, so both may have reached a wrong limit. Try fewer steps.",
    "endless": "with more digits, a while loop runs on far longer. It may end only by rounding: give it a tolerance.",
    "not finite": "the reference has NaN, or no finite value. Check the input. Words have only float64's range.",
    "out of range": "the result depends on values that overflow or underflow in the reference too. Words have only "
    "float64's range: rescale.",
}
_EVENTS = {"overflow": "Inf", "underflow": "underflow to 0", "nan": "NaN", "branch": "another branch"}


@dataclass(frozen=True)
class Contents:
    error: float
    outputs: dict[str, Output]
    attainable: float
    lines: list[Line]
    cancellations: list[Cancellation]
    events: list[Event]
    remedies: list[Remedy]
    doubt: Doubt | None
    words: int
    platform: str
    has_x64: bool
    has_narrowed: bool  # whether JAX has rounded float64 arguments, since x64 is off
    holds_floats: bool  # whether the function holds floating arrays that are not arguments
    has_other_outputs: bool  # whether some outputs are not floating
    argument_types: list[str]

    @property
    def worst_first(self) -> list[tuple[str, Output]]:
        return sorted(self.outputs.items(), key=lambda x: -math.inf if math.isnan(x[1].error) else -x[1].error)

    @property
    def worst(self) -> Output:
        return self.worst_first[0][1]

    @property
    def weakest(self) -> tuple[str, Output]:
        return list(self.outputs.items())[weakest_of(list(self.outputs.values()))]


class _Table(NamedTuple):
    heads: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def _digits(digits: float) -> str:
    return "all digits" if digits == math.inf else f"{digits:.1f} digits" if digits >= 0.05 else "no digit"


def _number(x: float | complex, dtype: str) -> str:
    return f"{x:.{math.ceil(precision(dtype) * math.log10(2)) + 1}g}"


def _entry(path: str, output: Output) -> str:
    return f"result{path}{list(output.index) if output.index else ''}"


def verdict(contents: Contents) -> str:
    if contents.doubt:
        return f"No digits are claimed: {_DOUBTS[contents.doubt]}"
    if not (worst := contents.worst).error:
        return f"The result is exact, as far as {contents.words} words show."
    if worst.digits > digits_in(worst.dtype):
        return f"All {digits_in(worst.dtype):.1f} digits that {worst.dtype} holds are right (error {worst.error:.1e})."
    count = f"{worst.digits:.1f} digits are right" if worst.digits >= 0.05 else "No digit is right"
    return f"{count}, of the {digits_in(worst.dtype):.1f} that {worst.dtype} holds (error {worst.error:.1e})."


def _cause(contents: Contents, output: Output) -> str | None:
    attainable = min(contents.attainable, digits_in(output.dtype))
    left = f"rounding the arguments leaves {_digits(attainable)}"
    coarsest = min([output.dtype, *contents.argument_types], key=digits_in)
    is_ill_conditioned = attainable < digits_in(coarsest) - usual_loss(coarsest)
    if output.is_accurate and is_ill_conditioned:
        return f"The formula is stable, but the problem is ill-conditioned: {left}."
    if output.is_accurate:
        return "That is about all that can be had in this type." if output.error else None
    if output.is_zero and output.error == math.inf:
        return None  # there is no size to count digits from
    if not output.fits_its_type:
        return f"The right value lies outside the normal range of {output.dtype}."
    if attainable < 1 or output.digits >= attainable - min(1, usual_loss(output.dtype)):
        if is_ill_conditioned:
            return f"The problem is ill-conditioned, and needs wider input: {left}."
        return f"The formula loses little more than it must: {left}."
    if contents.holds_floats:
        return "The formula is unstable, or else ill-conditioned in arrays that it holds. Make those arguments to tell."
    return f"The formula is unstable, and can be rewritten: {left}."


def _diagnosis(contents: Contents) -> Iterator[str]:
    path, weakest = contents.weakest
    if weakest.error < contents.error:
        yield f"result{path} loses the most for its type, {weakest.dtype}: it has {_digits(weakest.digits)}."
    if cause := _cause(contents, weakest):
        yield cause
    if contents.has_other_outputs and any(x.kind == "branch" for x in contents.events):
        yield "A branch differs, so the outputs that are not floats may be wrong."
    if contents.has_narrowed:
        yield "Since x64 is off, JAX has rounded the float64 arguments to 32 bits. All that follows starts from those."
    if zeros := [path for path, x in contents.worst_first if x.is_zero and x.error]:
        yield f"result{zeros[0]} should be zero, and is off by {abs(contents.outputs[zeros[0]].value):.1e}."
    if contents.lines and weakest.error < min(contents.lines[0].error, 1) / 100:
        yield "The compiled program does better than its lines would alone."


def _tables(contents: Contents) -> Iterator[_Table]:
    outputs = [
        (
            _entry(path, x),
            f"{min(max(0, x.digits), digits_in(x.dtype)):.1f}",
            _number(x.value, x.dtype),
            _number(x.right_value, x.dtype),
        )
        for path, x in contents.worst_first[:_MOST_OUTPUTS]
        if x.error > 0
    ]
    more = f" (of {len(contents.outputs)})" * (len(contents.outputs) > _MOST_OUTPUTS)
    yield _Table((f"Worst entry{more}", "Digits", "Is", "Should be"), outputs)
    lines = [(f"{x.error:.1e}", x.source, x.text) for x in contents.lines[:_MOST_LINES] if x.error]
    yield _Table(("Error alone", "Line", ""), lines)
    sums = [(f"{x.bits:.0f} bits", x.source, x.text) for x in contents.cancellations[:_MOST_CANCELLATIONS]]
    yield _Table(("Cancellation", "Line", ""), sums)
    events = [(_EVENTS[x.kind] + " (reference too)" * x.is_in_reference, x.source, x.text) for x in contents.events]
    yield _Table(("First", "Line", ""), events)


def _ending(contents: Contents) -> Iterator[str]:
    if contents.doubt:
        return
    yield f"Measured on one input, on this {contents.platform.upper()}, against {contents.words} words. It is no proof."
    *failed, last = contents.remedies
    _, weakest = contents.weakest
    if last.shift > 100 * unit_roundoff(weakest.dtype):
        yield f"widen reads constants such as 0.1 as exact numbers, which moves the result by {last.shift:.1e}."
    needs = ", with x64 on," * (not contents.has_x64 and "widen" in last.call and "words=1" not in last.call)
    before = f" {failed[-1].call} gave {_digits(failed[-1].digits)}." if failed else ""
    opening = "For more digits" if weakest.is_accurate else "Remedy"
    if weakest.error:
        yield f"{opening}: {last.call}{needs} gave {_digits(last.digits)}.{before}"


def _opening(contents: Contents) -> list[str]:
    return [verdict(contents), *([] if contents.doubt else _diagnosis(contents))]


def _clipped(text: str, width: int) -> str:
    """`text` cut to `width`, with spaces for control characters, which source may hold and a terminal would obey."""
    text = "".join(x if x.isprintable() else " " for x in text)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def as_text(contents: Contents) -> str:
    found = [line for x in _opening(contents) for line in textwrap.wrap(_clipped(x, 2 * _WIDTH), _WIDTH)]
    tables = [x for x in _tables(contents) if x.rows]
    for table in tables:
        # The tables of lines share their columns.
        alike = [row for x in tables if len(x.heads) == len(table.heads) for row in (x.heads, *x.rows)]
        widths = [min(max(map(len, column)), _WIDTH // 2) for column in zip(*alike, strict=True)]
        found += [""] * (table.heads is alike[0])
        for row in (table.heads, *table.rows):
            cells = (_clipped(x, width).ljust(width) for x, width in zip(row[:-1], widths, strict=False))
            found.append(_clipped("  ".join([*cells, row[-1]]).rstrip(), _WIDTH))
    ending = [line for x in _ending(contents) for line in textwrap.wrap(x, _WIDTH)]
    return "\n".join([*found, *[""] * bool(ending), *ending])


def as_html(contents: Contents) -> str:
    def row(cells: tuple[str, ...], tag: str, inner: str) -> str:
        texts = (f"<{inner}>{html.escape(x)}</{inner}>" for x in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align: left">{x}</{tag}>' for x in texts) + "</tr>"

    first, *others = map(html.escape, _opening(contents))
    tables = (
        f"<table>{row(x.heads, 'th', 'span')}{''.join(row(own, 'td', 'code') for own in x.rows)}</table>"
        for x in _tables(contents)
        if x.rows
    )
    ending = "<br>".join(map(html.escape, _ending(contents)))
    # The classes keep a notebook from reading dollar signs as mathematics.
    opening = f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{first}</b> {" ".join(others)}</p>'
    return f"{opening}{''.join(tables)}<p>{ending}</p></div>"


def _for_json(x: Any) -> Any:
    """`x` in JSON's types. JSON has no NaN and no Inf, so those become None and the largest float of that sign."""
    if isinstance(x, Output):
        values = {"value": repr(x.value), "right_value": repr(x.right_value)}
        return _for_json(dataclasses.asdict(x) | {"digits": x.digits} | values)
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return _for_json(dataclasses.asdict(x))
    if isinstance(x, dict):
        return {name: _for_json(value) for name, value in x.items()}
    if isinstance(x, list | tuple):
        return list(map(_for_json, x))
    if isinstance(x, float):
        return None if math.isnan(x) else max(-sys.float_info.max, min(x, sys.float_info.max))
    return x


def as_json(contents: Contents) -> str:
    fields = ("attainable", "outputs", "lines", "cancellations", "events", "words", "platform")
    found = {"verdict": verdict(contents), "error": contents.error, "digits": digits_of(contents.error)}
    found |= {name: getattr(contents, name) for name in fields}
    return json.dumps(_for_json(found | {"remedy": (None, *contents.remedies)[-1]}), indent=1, allow_nan=False)
