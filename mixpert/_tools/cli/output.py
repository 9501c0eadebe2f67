"""What every subcommand needs to print JSON and to write files."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..._engines.schemes import Config
from ..._support.atomic import replacing
from .files import split_spec


def print_json(record: object) -> None:
    """Print a record as JSON, with dataclasses as objects. Configurations, Inf and NaN become strings."""
    print(json.dumps(_plain(record), indent=2, allow_nan=False))


def json_fields(record: Any) -> dict[str, Any]:
    """A dataclass's fields, but for those with `metadata={"json": False}`."""
    return {x.name: getattr(record, x.name) for x in dataclasses.fields(record) if x.metadata.get("json", True)}


def _plain(value: Any) -> Any:
    if isinstance(value, Config | Path | np.dtype | complex):
        return str(value)
    if dataclasses.is_dataclass(value):
        return _plain(json_fields(value))
    if isinstance(value, Mapping):
        return {str(name): _plain(x) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(x) for x in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def output_file(path: Path, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """A file that replaces `path` only if the block succeeds. Enter it before the work, so a bad path fails at once.

    `path` must be none of `inputs`, which are `FILE` or `FILE:NAME`.
    """
    for spec in inputs:
        if _is_same_file(str(path), spec):
            raise ValueError(f"Cannot write {path}: it is the input {spec}. Name another file.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it is not an ordinary file. Name a file.")
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(replacing(path))
        except OSError as error:
            raise ValueError(f"Cannot write {path}: {error.strerror}.") from error
        yield file


def _is_same_file(first: str, second: str) -> bool:
    """Whether both name one file. Each may be `FILE:NAME`, since a new file of that name would hide the array."""
    try:
        return split_spec(first)[0].samefile(split_spec(second)[0])
    except ValueError:  # one is no file
        return False
