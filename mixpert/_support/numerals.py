"""The one grammar of numbers in text, for files and for `wide.asarray`.

| Writer | Real | Complex |
|---|---|---|
| Python, NumPy, MATLAB, mpmath | `-1.5e3`, `1/3`, `inf`, `nan` | `(1+2j)`, `1+-2j`, `1 + 2i` |
| Fortran | `1.5D+03`, `2.5Q+00`, `0.1-100` | `(1.0,2.0)` |
| Mathematica | `1.5*^-10`, ``0.5`20.`` | `1. + 2.*I` |
| Julia | `1//3` | `1.0 + 2.0im` |
"""

import re

_DIGITS = r"\d++(?:_\d++)*+"
_MANTISSA = rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})"
_PRECISION = r"(?:``?(?:\d++(?:\.\d*+)?)?)"  # Mathematica's count of the digits that it trusts
_BARE_EXPONENT = r"\d?\.\d++[-+][1-9]\d\d"  # Fortran drops the letter to make room for a third digit
_UNSIGNED = rf"(?:{_MANTISSA}{_PRECISION}?(?:(?:[edq]|\*\^)[-+]?\d++)?|{_BARE_EXPONENT}|inf(?:inity)?|nan)"

DECIMAL = rf"[-+]?{_UNSIGNED}"
"""A pattern for lower-case text, with no groups. `respelled` gives Python's form of a match."""

_SIZE = rf"(?:{_UNSIGNED}|{_DIGITS}//?{_DIGITS})"
_REAL = re.compile(rf"[-+]?{_SIZE}")
_COMPLEX = re.compile(rf"(?:([-+]?{_SIZE}) *(?=[-+]))?(?:\+(?=-))?([-+]?) *(?:({_SIZE})\*?)?(?:im|i|j)")
# Each part has a point, since accountants write a negative amount as (1,234.5).
_POINTED = r"(?=[-+]?(?:\d*+\.|inf|nan))"
_PAIR = re.compile(rf"\( *{_POINTED}({DECIMAL}) *, *{_POINTED}({DECIMAL}) *\)", re.IGNORECASE)
_SPACED_SIGN = re.compile(rf"(?<=[\w.`]) ([-+]) (?=(?:{_SIZE}\*?)?(?:im|i|j)\b)", re.IGNORECASE)
_NOT_PYTHONS = re.compile(rf"(?P<dropped>{_PRECISION}|_|/(?=/))|[dq]|\*\^|(?<=\d)(?=[-+])")
_LONGEST_EXCERPT = 60


def parsed_parts(text: str) -> tuple[str, ...] | None:
    """A real number or the two parts of a complex one, each as a ratio or as `float` reads it; or else None."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if _REAL.fullmatch(text):
        return (respelled(text),)
    if pair := _PAIR.fullmatch(text):
        return tuple(map(respelled, pair.groups()))
    if found := _COMPLEX.fullmatch(text[1:-1].strip() if text[:1] + text[-1:] == "()" else text):
        return respelled(found[1] or "0"), found[2] + respelled(found[3] or "1")
    return None


def respelled(real: str) -> str:
    return _NOT_PYTHONS.sub(lambda found: "" if found["dropped"] else "e", real)


def closed_up(line: str) -> str:
    """With no space or comma inside a complex number, where it would pass for a separator."""
    return _SPACED_SIGN.sub(r"\1", _PAIR.sub(lambda pair: f"({pair[1]}+{pair[2].lstrip('+')}j)", line))


def excerpt(text: str) -> str:
    """Quoted, for a message. Long runs of digits go first, since the fault is not in those."""
    if len(text) > _LONGEST_EXCERPT:
        text = re.sub(r"(\d{6})\d{4,}(\d{3})", r"\1...\2", text)
    half = _LONGEST_EXCERPT // 2
    return repr(text if len(text) <= _LONGEST_EXCERPT else f"{text[:half]}...{text[-half:]}")
