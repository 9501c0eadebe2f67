"""Where the numbers lie in a table of text, as its first lines show."""

import csv
import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

from .cells import is_number, is_text
from .stored import FileRequest, Unreadable

Row = list[str]

_WHOLE = re.compile(r"-?\d{1,18}")
_EMPTY_CELL = re.compile(r"(?<![^\t]) *(?=\t)")
_UNNAMED = re.compile(r"|Unnamed: [\d.]+")
_SNIFFED = 1000  # characters


class TableLayout(NamedTuple):
    separator: str
    first_line: int
    margin: int  # the empty columns at the left
    labels: int  # the columns of row labels after those
    columns: int  # the columns of numbers
    spare: int  # the empty columns at the right


def split(line: str, separator: str) -> Row:
    if separator == " ":  # any white space, but two tabs hold an empty cell
        line = (_EMPTY_CELL.sub('""', line).replace("\t", " ") if "\t" in line else line).strip(" ")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def trimmed(cells: Row) -> Row:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_layout(lines: Mapping[int, str], request: FileRequest) -> TableLayout:
    stated = re.fullmatch(r'"?sep=(.)\W*', next(iter(lines.values()), ""))
    separator = stated[1] if stated else _sniffed(list(lines.values()), ".txt" in request.path.name.lower())
    rows = {number: cells for number, line in lines.items() if (cells := trimmed(split(line, separator)))}
    last = next((list(filter(None, x)) for x in reversed(rows.values()) if not all(map(is_text, filter(None, x)))), [])
    first = next((number for number, cells in rows.items() if not _is_heading(cells, last)), None)
    if first is None:
        raise Unreadable("it holds no row of numbers. Write one on each line, after at most one label")
    numbers = [number for number in rows if number >= first]
    above = [cells for number, cells in rows.items() if number < first and not (stated and number == min(rows))]
    margin = min(_leading_blanks(rows[number]) for number in numbers)
    headings, body = [cells[margin:] for cells in above], [rows[number][margin:] for number in numbers]
    width, texts = len(body[0]), [lines[number] for number in numbers]

    if above and width < max(len(headings[-1]), sum(map(bool, above[-1]))) <= len(split(texts[0], separator)):
        raise Unreadable(f"line {first} has an empty cell under a name. Fill it, with nan if it is missing")
    is_csv = ".csv" in request.path.name.lower() and separator == "," and not (above and len(above[-1]) == 1)
    if not (stated or is_csv) and "," in "".join(texts) and all(re.fullmatch(r"-?\d+(,\d+)?", x) for x in texts):
        raise Unreadable("its commas could be decimal or separate columns. Add a first line sep=; or else sep=,")

    headers = [cells for cells in headings if len(cells) == width]
    is_short = bool(headings) and not headers and len(headings[-1]) == width - 1
    if is_short and texts[0].startswith('"') and not texts[0].endswith('"'):  # R quotes the names of its rows
        headers = [["", *headings[-1]]]
    if not headers and body[1:] and (header := _header_of_numbers(body, texts, request, first)):
        headers, first, body, is_short = [header], numbers[1], body[1:], False
    labels = _label_count(headers, body, is_short, request) if len(body[0]) > 1 else 0
    if labels and headings and len(headings[-1]) == 1 and any(x in headers for x in headings[:-1]):
        raise Unreadable(f"the row {headings[-1][0][:40]!r} has only empty cells. Fill or remove it")
    spare = max(len(split(x, separator)) for x in texts) - margin - len(body[0])
    return TableLayout(separator, first, margin, labels, len(body[0]) - labels, spare)


def _sniffed(lines: list[str], is_spaced: bool) -> str:
    """Guess the separator from the longest row, since a title or a ragged row would mislead."""
    lines = [line.strip()[:_SNIFFED] for line in lines]
    rows = [x for x in lines if re.match(r"\W*\d", x) and not re.search(r"[a-z]{4}", x)] or [*filter(None, lines)][-1:]
    sniffer = csv.Sniffer()
    sniffer.preferred = [";", "\t", "|", ","]  # beside any of the others, a comma is a decimal one
    longest = re.sub(r'"[^"]*"|(?<=[,;])\s+|\s+(?=[,;])', "0", max(rows, key=len, default=""))
    try:
        separator = sniffer.sniff(longest, "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return " "
    is_mixed = is_spaced and any(re.fullmatch(r"[-+.\deE\s]*", x) and re.search(r"\d +\S", x) for x in rows)
    return " " if is_mixed and separator == "\t" else separator


def _leading_blanks(cells: Row) -> int:
    return cells.index(next(filter(None, cells)))


def _is_heading(cells: Row, last_row: Row) -> bool:
    """Whether a row is a title or a line of names. It may hold numbers, but too few for a row with one cell spoilt."""
    is_textual = [is_text(cell) for cell in cells if cell]
    others = is_textual.count(False)
    return not others or (is_textual[0] and is_number(last_row[0]) and others < max(sum(is_textual), len(last_row) - 1))


def _counts_up(cells: Row, starts: tuple[int, ...] = (0, 1)) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in starts)


def _header_of_numbers(body: list[Row], texts: list[str], request: FileRequest, line: int) -> Row | None:
    """Return the first row if it is a header though it holds numbers, or else None. Raise if that is in doubt.

    pandas heads unnamed columns 0, 1, 2, and writes every float as Python does. Other programs write 2.0 as 2.
    """
    top, *below = body
    firsts = [cells[0] for cells in below]
    top = [""] * (len(top) == len(below[0]) - 1 and _counts_up(firsts)) + top
    if request.has_header is not None or len(top) != len(below[0]):
        return top if request.has_header else None
    has_labels = not is_number(top[0]) and all(map(is_text, firsts))
    names = top if is_number(top[0]) else top[1:]
    if not top[0]:
        return top if has_labels or _counts_up(names, (0,)) or (below[1:] and _counts_up(firsts)) else None
    if not names or not all(map(_WHOLE.fullmatch, names)):
        return None
    cells = [cell for row in below for cell in row[-len(names) :]]
    are_floats, keeps_point = not any(map(_WHOLE.fullmatch, cells)), _would_write_a_point(cells)
    if _counts_up(names, (0,)) and are_floats and keeps_point:
        return top
    is_unlike_body = are_floats and (len(names) > 2 or keeps_point)
    is_quoted = texts[0].endswith('"') and not any(x.endswith('"') for x in texts[1:])
    is_ascending = len(names) > 1 and names == sorted(set(names), key=int)
    if _counts_up(names, (0,)) or is_quoted or (is_ascending and (has_labels or is_unlike_body)):
        raise _doubt(f"line {line} could be a header or a row", "header", request)
    return None


def _would_write_a_point(cells: Row) -> bool:
    """Whether the writer of these cells would put 0.0 for 0: it pads with zeros, or writes Python's fewest digits."""
    long = [x for x in cells if re.fullmatch(r"-?\d+\.\d+", x) and len(x.replace(".", "").lstrip("-0")) > 15]
    are_shortest = all(x == repr(float(x)) for x in long) and any(x != f"{float(x):.17g}" for x in long)
    is_python = are_shortest and any(x != f"{float(x):.16g}" for x in long)
    return is_python or any(re.search(r"[.,]\d*0(e|$)|e[-+]?0+$", x, re.IGNORECASE) for x in cells)


def _label_count(headers: list[Row], body: list[Row], is_short: bool, request: FileRequest) -> int:
    """Count the columns of row labels. Raise if that is in doubt.

    `is_short` says that the line above the numbers has a cell too few, as R's header or a title does.
    """
    firsts = [cells[0] for cells in body]
    unnamed = {len([*itertools.takewhile(_UNNAMED.fullmatch, cells)]) for cells in headers}
    if request.has_index is not None:
        return max([1, *unnamed]) * request.has_index
    are_text = any(map(is_text, firsts)) and not any(map(is_number, firsts))
    if unnamed == {1} or (are_text and unnamed <= {0, 1}):
        return 1
    counts_up = len(body) > 1 and _counts_up(firsts)
    if counts_up and any(cells[0].lower() in ("#", "id", "index") for cells in headers):
        return 1
    are_distinct = all(map(_WHOLE.fullmatch, firsts)) and len(set(firsts)) == len(firsts) > 1
    may_be_dates = all("/" in cells[0] and "/" not in "".join(cells[1:]) for cells in body) and is_number(firsts[0])
    if any(unnamed) or (headers and (counts_up or may_be_dates)) or (is_short and are_distinct):
        raise _doubt("its first column could label the rows or hold values", "index", request)
    return 0


def _doubt(doubt: str, option: str, request: FileRequest) -> Unreadable:
    return Unreadable(f"{doubt}. Pass --{option} {request.path} to skip it, or --no-{option} {request.path} to keep it")
