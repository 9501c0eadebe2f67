"""Where the numbers lie in a table of text, as its first lines show."""

import csv
import re
from collections.abc import Mapping
from typing import NamedTuple

from .cells import is_word
from .stored import Request, Unreadable

_WHOLE = re.compile(r"-?\d+")
_EMPTY_CELL = re.compile(r"(?<![^\t]) *(?=\t)")
_INDEX_NAMES = ("#", "id", "index", "row", "unnamed: 0")
_SNIFFED = 1000  # characters


class Layout(NamedTuple):
    separator: str
    first_line: int
    margin: int  # the empty columns at the left
    labels: int  # the columns of row labels after those, 0 or 1
    columns: int  # of numbers


def split(line: str, separator: str) -> list[str]:
    if separator == " ":  # any white space, but two tabs hold an empty cell
        line = (_EMPTY_CELL.sub('""', line).replace("\t", " ") if "\t" in line else line).strip(" ")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_layout(lines: Mapping[int, str], request: Request) -> Layout:
    separator = _separator(list(lines.values()), is_spaced=".txt" in request.path.name.lower())
    rows = {number: cells for number, line in lines.items() if (cells := trimmed(split(line, separator)))}
    last = next((list(filter(None, x)) for x in reversed(rows.values()) if not all(map(is_word, filter(None, x)))), [])
    first = next((number for number, cells in rows.items() if not _is_heading(cells, last)), None)
    if first is None:
        raise Unreadable("it holds no row of numbers. Write one on each line, after at most one label")
    body = {number: cells for number, cells in rows.items() if number >= first}
    margin = min(cells.index(next(filter(None, cells))) for cells in body.values())
    above = [cells for number, cells in rows.items() if number < first]
    headings = [cells[margin:] for cells in above]
    top, *below = (cells[margin:] for cells in body.values())

    names = max(len(headings[-1]), sum(map(bool, above[-1]))) if above else 0
    if len(top) < names <= len(split(lines[first], separator)):
        raise Unreadable(f"line {first} has an empty cell under a name. Fill it, with nan if it is missing")
    header = next((cells for cells in headings if len(cells) == len(top)), None)
    if header is None and headings and len(headings[-1]) == len(top) - 1:
        is_from_r = lines[first].startswith('"') and not lines[first].endswith('"')
        if is_from_r or (_counts([top, *below]) and _settled(request, "the line above the numbers", "a title")):
            header = ["", *headings[-1]]
    if header is None and below:
        corner = [""] * (len(top) == len(below[0]) - 1 and _counts(below))
        is_quoted = lines[first].endswith('"') and not any('"' in lines[x][-1:] for x in body if x > first)
        if request.has_header or _is_numbered_header(corner + top, below, is_quoted, request, first):
            header, first, (top, *below) = corner + top, list(body)[1], below

    firsts, name = [cells[0] for cells in (top, *below)], header[0].lower() if header else None
    is_index = name == "" or (name in _INDEX_NAMES and all(map(_WHOLE.fullmatch, firsts)))
    labels = int(len(top) > 1 and (is_index or all(map(is_word, firsts))))
    return Layout(separator, first, margin, labels, len(top) - labels)


def _separator(lines: list[str], is_spaced: bool) -> str:
    """That of the longest row, since a title or a ragged row would mislead."""
    if lines and (stated := re.fullmatch(r'"?sep=(.)\W*', lines[0])):
        return stated[1]
    rows = [line for line in lines if re.match(r"\W*\d", line)] or [x for x in lines if re.search(r"\d", x)][-1:]
    sniffer = csv.Sniffer()
    sniffer.preferred = [";", "\t", "|", ","]  # beside any of the others, a comma is a decimal one
    longest = re.sub(r'"[^"]*"|(?<=[,;])\s+', "0", max(rows, key=len, default="").strip()[:_SNIFFED])
    try:
        separator = sniffer.sniff(longest, "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return " "
    is_mixed = is_spaced and separator == "\t" and any(re.match(r"[^,]*\d +-?\.?\d[^,]*$", x[:_SNIFFED]) for x in rows)
    return " " if is_mixed else separator


def _is_heading(cells: list[str], last_row: list[str]) -> bool:
    """A title or a line of names. It may hold numbers, but too few for a row with one cell spoilt."""
    words = [is_word(cell) for cell in cells if cell]
    others = words.count(False)
    return not others or (words[0] and not is_word(last_row[0]) and others < max(sum(words), len(last_row) - 1))


def _counts(rows: list[list[str]]) -> bool:
    """Whether the first column numbers the rows."""
    return any([x[0] for x in rows] == [str(start + i) for i in range(len(rows))] for start in (0, 1))


def _is_numbered_header(top: list[str], below: list[list[str]], is_quoted: bool, request: Request, line: int) -> bool:
    """pandas heads unnamed columns 0, 1, 2, and writes every float as Python does. Other programs write 2.0 as 2."""
    names = top[1:] if not top[0] or is_word(top[0]) else top
    if len(top) != len(below[0]) or not names or not all(re.fullmatch(r"\d{1,9}", name) for name in names):
        return False
    cells = [cell for row in below for cell in row[-len(names) :]]
    rises = [int(name) - i for i, name in enumerate(names)] == [int(names[0])] * len(names)
    is_from_zero, are_floats = rises and names[0] == "0", not any(map(_WHOLE.fullmatch, cells))
    # Few other programs write over 15 digits, and of those few the shortest that read back.
    long = [x for x in cells if re.fullmatch(r"-?\d+\.\d+", x) and len(x.replace(".", "").lstrip("-0")) > 15]
    is_python = any(re.search(r"[.,]0+$", x) for x in cells) or (long and all(x == repr(float(x)) for x in long))
    if is_from_zero and (not top[0] or (are_floats and (len(names) > 2 or is_python))):
        return request.has_header is not False
    is_doubtful = is_from_zero or is_quoted or (rises and are_floats and len(names) > 2)
    return is_doubtful and _settled(request, f"line {line}", "a row")


def _settled(request: Request, what: str, other: str) -> bool:
    if request.has_header is None:
        raise Unreadable(
            f"{what} could be a header or {other}. "
            f"Pass --header {request.path} if it names the columns, or else --no-header {request.path}"
        )
    return request.has_header
