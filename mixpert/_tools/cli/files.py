"""The one reader of arrays: `FILE` or `FILE:NAME`, in the format that the file's ending names."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from . import delimited, matlab, matrix_market, numpy_files
from .stored import FileRequest, Unreadable, UnreadArray

DEFAULT_MEMORY_LIMIT = 2**31
_MOST_NAMES_LISTED = 40


def read_array(spec: str, memory_limit: int = DEFAULT_MEMORY_LIMIT, **options: Any) -> tuple[NDArray[Any], str]:
    """The dense array that `spec` names, in its file's own type, and a note on what was skipped.

    The `options` are those of a `FileRequest`. Any failure is a ValueError that names the file.
    """
    request = FileRequest(*split_spec(spec), memory_limit, **options)
    stored = _chosen(request, _contents(request))
    _check_size(spec, stored.shape, stored.itemsize, memory_limit)
    with _reading(spec):
        loaded = stored.load()
    _check_size(spec, loaded.shape, loaded.dtype.itemsize, memory_limit)  # not every header tells of complex values
    if not jnp.issubdtype(loaded.dtype, jnp.number) and loaded.dtype.kind not in "bO":
        raise ValueError(f"{spec} holds {loaded.dtype} values, not numbers.")
    with _reading(spec):
        dense = loaded.toarray() if scipy.sparse.issparse(loaded) else loaded
    return np.asarray(dense, dense.dtype.newbyteorder("="), order="C"), stored.note


def array_names(path: Path, memory_limit: int) -> list[str]:
    """List the names of a file's arrays. A format that holds one array gives it the empty name."""
    return [""] if _format(path) is delimited.contents else list(_contents(FileRequest(path, None, memory_limit)))


def split_spec(spec: str) -> tuple[Path, str | None]:
    """Split `FILE:NAME`. Both parts may hold colons, so the longest file name that exists wins."""
    if Path(spec).is_dir():
        raise ValueError(f"{spec} is a folder. Name a file in it.")
    for end in (len(spec), *(i for i in reversed(range(len(spec))) if spec[i] == ":")):
        if Path(spec[:end]).is_file():
            return Path(spec[:end]), spec[end + 1 :] or None
    raise ValueError(f"{spec}: no such file.")


def listed(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES_LISTED
    return ", ".join(map(repr, names[:_MOST_NAMES_LISTED])) + (f" and {rest} more" if rest > 0 else "")


def _chosen(request: FileRequest, contents: dict[str, UnreadArray]) -> UnreadArray:
    path, name, names = request.path, request.name, list(contents)
    if not names:
        raise ValueError(f"{path} holds no numeric array. Save the matrix as a variable of its own.")
    if name is None and len(names) == 1:
        return contents[names[0]]
    if name is None:
        raise ValueError(f"{path} holds {len(names)} arrays: {listed(names)}. Pick one with {path}:NAME.")
    if names == [""]:
        raise ValueError(f"{path} holds one array, which has no name. Leave out :{name}.")
    if name not in names:
        raise ValueError(f"{path} has no numeric array {name!r}. It holds {listed(names)}.")
    return contents[name]


def _check_size(spec: str, shape: tuple[int, ...], itemsize: int, limit: int) -> None:
    if (size := math.prod(shape) * itemsize) > sys.float_info.max:
        raise ValueError(f"{spec} has an impossible shape, so it is damaged. Save or copy it again.")
    if size > limit:
        raise ValueError(
            f"{spec} is at least {' x '.join(map(str, shape))} and would take {size / 2**20:,.1f} MiB dense, "
            f"over the limit of {limit / 2**20:,.1f} MiB. Raise --memory-limit if that fits."
        )


@contextlib.contextmanager
def _reading(source: object) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each library has its own dozen ways to say that a file is damaged
        is_explained = isinstance(error, Unreadable | PermissionError)
        hint = "" if is_explained else " It may be truncated, damaged or of another kind."
        raise ValueError(f"Cannot read {source}: {str(error).rstrip('.')}.{hint}") from error


def _format(path: Path) -> Callable[[FileRequest], dict[str, UnreadArray]]:
    suffix = next((suffix for suffix in _FORMATS if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise ValueError(f"{path} is of an unknown kind. The name must end in one of {', '.join(_FORMATS)}.")
    return _FORMATS[suffix]


def _contents(request: FileRequest) -> dict[str, UnreadArray]:
    read = _format(request.path)
    if request.path.stat().st_size == 0:
        raise ValueError(f"{request.path} is empty.")
    if (request.has_header, request.has_index) != (None, None) and read is not delimited.contents:
        raise ValueError(f"{request.path} is not a table of text. Leave out the option that names it.")
    with _reading(request.path):
        return read(request)


def _safetensors(request: FileRequest) -> dict[str, UnreadArray]:
    from safetensors import safe_open

    file: Any = safe_open(request.path, "numpy")

    def stored(name: str) -> UnreadArray:
        header = file.get_slice(name)
        kind = header.get_dtype()
        bits = 8 if kind == "BOOL" else int(kind.split("_")[0].lstrip("BCFIU"))

        def load() -> Any:
            if kind.startswith("F") and bits < 16:
                raise Unreadable(f"its type is {kind}. Save it as bfloat16 or a wider type")
            return file.get_tensor(name)

        return UnreadArray(tuple(header.get_shape()), -(-bits // 8), load)

    return {name: stored(name) for name in file.keys()}  # noqa: SIM118


_FORMATS: dict[str, Callable[[FileRequest], dict[str, UnreadArray]]] = {
    ".npy": numpy_files.npy_contents,
    ".npz": numpy_files.npz_contents,
    ".safetensors": _safetensors,
    ".mat": matlab.contents,
    **{x + gz: matrix_market.contents for x in (".mtx", ".mm") for gz in ("", ".gz")},
    **{x + gz: delimited.contents for x in (".csv", ".tsv", ".txt", ".dat") for gz in ("", ".gz")},
}
