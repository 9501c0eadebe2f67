"""A wide array in a plain `.npz` file: `words`, with the words along its first axis, and the format's `version`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .._support.atomic import replacing
from ._making import asarray
from ._number import MultiWord
from ._operands import is_traced

_VERSION = 1


def save(path: str | os.PathLike[str], x: Any) -> None:
    """Save every bit of x at exactly this path, with no ending added. An older file stays whole if this fails."""
    own = x if isinstance(x, MultiWord) else asarray(x)
    if not isinstance(own, MultiWord) or any(map(is_traced, own.words)):
        raise TypeError("save needs concrete values. Call it outside jit, vmap and widen.")
    with replacing(Path(path)) as file:
        np.savez(file, version=_VERSION, words=np.stack(own.words))


def load(path: str | os.PathLike[str]) -> MultiWord:
    """Read a wide array that `save` wrote. Nothing in the file is unpickled."""
    name, remedy = (
        repr(os.fspath(path)),
        "Write it again with wide.save. For plain arrays, use wide.asarray(np.load(path)).",
    )
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                version = int(archive["version"].item())
                words = archive["words"] if version == _VERSION else None
        except Exception as error:  # NumPy, zipfile and zlib each have errors of their own
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            raise ValueError(f"{name} is damaged, or is no saved wide array ({cause}). {remedy}") from None
    if words is None:
        raise ValueError(
            f"{name} has the format version {version}, and this mixpert reads {_VERSION}. Upgrade mixpert."
        )
    dtype = getattr(words, "dtype", np.dtype(bytes)).newbyteorder("=")
    most = {"f": 2, "F": 2, "d": 4, "D": 4}.get(dtype.char, 0)
    if not most or not words.ndim or not 2 <= len(words) <= most:
        raise ValueError(f"{name} is damaged: its {dtype} array of shape {np.shape(words)} holds no words. {remedy}")
    return MultiWord(*words.astype(dtype, copy=False))
