"""A matrix as a table of text, with one row on each line."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._support.numerals import closed_up, excerpt
from . import cells, text
from .layout import TableLayout, find_layout, split, trimmed
from .stored import DECIMAL_BYTES, FileRequest, Unreadable, UnreadArray

_LONGEST_LINE = 2**27
_SAMPLED_LINES = 200
_BLOCK = 2**20
_COMMENT = re.compile(r" *#(?!N/A|[A-Z/0]+[!?]|#*[,;\t])")  # but not a spreadsheet's error or a column's name
_BRACKETED = re.compile(r" *+\[{1,2} *+([^][]*+)\]{1,2},? *+")
_PART_OF_A_ROW = re.compile(r" *+(?:\[{3}|\[++ *+[-+]?\d[^]]*+$)")
_BEFORE_IMAGINARY = re.compile(r"(?<=[\d.fn]) ++(?=[-+])")  # where NumPy pads a complex number to line it up
_NUMPYS_COMPLEX = re.compile(r"(?:[-+]?(?:\d++\.\d*+(?:e[-+]\d++)?|inf|nan)){2}j")
_IF_NO_ROW = ". Start a title with #, and pass --header {0} for a header or --index {0} for row labels"
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def contents(request: FileRequest) -> dict[str, UnreadArray]:
    layout = find_layout(dict(_sample(request)), request)
    itemsize = DECIMAL_BYTES if request.keeps_digits else 8
    shape = _count_rows(request, layout, request.memory_limit // (itemsize * layout.columns)), layout.columns
    above = itertools.takewhile(lambda x: x[0] < layout.first_line, _lines(request))
    skipped = [f"line {number} ({line[:30]!r})" for number, line in above if line.strip()]
    skipped = [_shortened(skipped)] * bool(skipped)
    skipped += [f"column {layout.margin + i + 1}, which labels the rows" for i in range(layout.labels)]
    after = layout.margin + layout.labels + layout.columns
    empty = [str(i + 1) for i in (*range(layout.margin), *range(after, after + layout.spare))]
    skipped += [f"the empty column{'s' * (len(empty) > 1)} {_shortened(empty)}"] * bool(empty)
    note = f"Skipped in {request.path}: {', '.join(skipped)}." if skipped else ""
    return {"": UnreadArray(shape, itemsize, lambda: _read(request, layout, shape), note)}


def _shortened(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 4 else [*names[:3], "...", names[-1]])


def _lines(request: FileRequest) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that are not comments. Formats that hide their structure in comments are refused."""
    variables = 0
    for number, line in text.numbered_lines(request.path, _LONGEST_LINE):
        if line.lower().startswith("%%matrixmarket"):
            raise Unreadable("it is a Matrix Market file. End its name in .mtx")
        if _PART_OF_A_ROW.match(line):
            raise Unreadable(f"line {number} is printed from a wrapped row or a stack. Save one matrix with np.savetxt")
        if not _COMMENT.match(line):
            yield number, _bare(line)
            continue
        variables += line.startswith("# name: ")
        if variables > 1 or (variables and re.match(r"# (ndims|type): (?!(float )?(matrix|scalar)$)", line)):
            raise Unreadable("it is in Octave's own text format, and not one full matrix. Save it with -v7")


def _bare(line: str) -> str:
    """Strip the brackets in which mpmath and NumPy print a row, and close up the spaces in each complex number."""
    if "[" in line and (row := _BRACKETED.fullmatch(line)):
        unpadded = _BEFORE_IMAGINARY.sub("", row[1])
        line = unpadded if all(map(_NUMPYS_COMPLEX.fullmatch, unpadded.split())) else row[1]
    return closed_up(line) if any(mark in line for mark in ("(", " + ", " - ")) else line


def _sample(request: FileRequest) -> Iterator[tuple[int, str]]:
    characters = 0
    for count, (number, line) in enumerate(itertools.islice(_lines(request), _SAMPLED_LINES)):
        yield number, line
        if (characters := characters + len(line)) > _BLOCK and count > 8:
            return


def _count_rows(request: FileRequest, layout: TableLayout, most: int) -> int:
    """Bound the count of rows by that of the lines, which is quick. Stop once there are over `most`."""
    count, last = 1 - layout.first_line, ""
    with text.opened_as_text(request.path) as file:
        while count <= most and (block := file.read(_BLOCK)):
            count, last = count + block.count("\n"), block[-1]
    return count + (last != "\n")


def _rows(request: FileRequest, layout: TableLayout) -> Iterator[tuple[int, list[str]]]:
    start, gap = layout.margin + layout.labels, 0
    for number, line in _lines(request):
        if number < layout.first_line:
            continue
        whole = split(line, layout.separator)
        if not any(whole):  # harmless at the end, or if it is blank between longer rows
            gap = gap or number * (layout.columns == 1 or bool(line.strip(" ")))
            continue
        if gap:
            raise Unreadable(f"line {gap} is empty, between rows. Fill or remove it")
        row = whole[start : start + layout.columns]
        if len(row) < layout.columns or any(whole[: layout.margin]) or any(whole[start + layout.columns :]):
            raise Unreadable(
                f"line {number} is a row of {len(trimmed(whole)) - layout.labels - whole[: layout.margin].count('')}, "
                f"but line {layout.first_line} is a row of {layout.columns}. Fill every cell, and give each row as many"
            )
        yield number, row


def _read(request: FileRequest, layout: TableLayout, shape: tuple[int, int]) -> NDArray[Any]:
    convert, dtype = (cells.digits, object) if request.keeps_digits else (cells.nearest_value, float)
    values: NDArray[Any] = np.empty(shape, dtype)
    marks: dict[str, tuple[int, str]] = {}  # for a point and a comma, the cell that says most about its meaning
    count = 0
    for count, (number, row) in enumerate(_rows(request, layout), start=1):
        is_plain = cells.PLAIN.fullmatch(joined := "\n".join(row) + "\n")
        if not is_plain:
            joined = "\n".join(row := list(map(cells.ungrouped, row)))
        try:
            converted = list(map(float if is_plain and dtype is float else convert, row))
        except Unreadable as error:
            remedy = _IF_NO_ROW.format(request.path) * (count == 1)
            raise Unreadable(f"line {number} {error}{remedy}") from None
        if not is_plain and complex in map(type, converted):
            values = values.astype(complex, copy=False)
        values[count - 1] = converted
        for mark in ".,":
            if mark in joined and (mark not in marks or _MAY_BE_THOUSANDS.fullmatch(marks[mark][1])):
                marks[mark] = (
                    number,
                    min((x for x in row if mark in x), key=lambda x: bool(_MAY_BE_THOUSANDS.fullmatch(x))),
                )
    _check_marks(marks, layout.separator)
    return values[:count]


def _check_marks(marks: dict[str, tuple[int, str]], separator: str) -> None:
    """Refuse a table that has both decimal marks, or a mark that may group thousands.

    Semicolons go with decimal commas, and other separators with points. Only the other mark may group thousands.
    """
    shown = {mark: f"line {number} has {excerpt(cell)}" for mark, (number, cell) in marks.items()}
    if len(marks) == 2:
        raise Unreadable(f"{' and '.join(shown.values())}. Use one decimal mark, and no thousands separator")
    if (other := "." if separator == ";" else ",") in marks and _MAY_BE_THOUSANDS.fullmatch(marks[other][1]):
        raise Unreadable(
            f"{shown[other]}, which could be thousands. Remove the separators, or append a 0 to a fraction"
        )
