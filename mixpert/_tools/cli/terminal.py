"""Text for the terminal. This imports nothing slow, since the entry point needs it before it can catch Ctrl-C."""

import sys
from collections.abc import Mapping
from typing import TextIO


def printable(text: object) -> str:
    """Spell out the control characters in a text, so that a name from a file cannot drive the terminal."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))


def print_fields(fields: Mapping[str, object], file: TextIO | None = None) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{printable(name):<{width}}  {printable(value)}", file=file)


def complain(message: object) -> None:
    """Print a message as one line on standard error."""
    print(f"mixpert: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
