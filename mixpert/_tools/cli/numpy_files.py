"""NumPy's `.npy` and `.npz`, and the sparse matrices that SciPy saves in the latter."""

import functools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .sparse import checked_sparse
from .stored import Damaged, FileRequest, Unreadable, UnreadArray

_ZIP_DIRECTORY_ENTRY = b"PK\x01\x02"


def npy_contents(request: FileRequest) -> dict[str, UnreadArray]:
    return {"": _stored(lambda: request.path.open("rb"))}


def npz_contents(request: FileRequest) -> dict[str, UnreadArray]:
    def open_member(member: str) -> IO[bytes]:
        with zipfile.ZipFile(request.path) as archive:
            return archive.open(member)  # which keeps the file open until it is closed itself

    contents = {name[: -len(".npy")]: _stored(functools.partial(open_member, name)) for name in _members(request.path)}
    if not {"format", "shape", "data"} <= contents.keys():
        return contents
    shape = tuple(contents["shape"].load().tolist())

    def load_sparse() -> Any:
        arrays = {name: stored.load() for name, stored in contents.items()}
        return checked_sparse(arrays["format"].astype(str).item(), shape, arrays)

    return {"": UnreadArray(shape, contents["data"].itemsize, load_sparse)}


def _members(path: Path) -> list[str]:
    """List an archive's .npy members. Its directory is checked: no checksum covers it, and a fault can hide some."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if _ZIP_DIRECTORY_ENTRY in member.extra + member.comment:
                raise Damaged("one entry of its directory runs into the next")
            archive.open(member).close()  # which compares the name with the member's own
        return [name for name in archive.namelist() if name.endswith(".npy")]


def _stored(open_file: Callable[[], IO[bytes]]) -> UnreadArray:
    with open_file() as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        )(file)

    def load() -> NDArray[Any]:
        if dtype.hasobject:
            raise Unreadable("it holds pickled Python objects, which are never loaded. Save a numeric array")
        if dtype == np.dtype("V2"):
            raise Unreadable("NumPy saved it without its type, as it does bfloat16. Save it as float32 or .safetensors")
        with open_file() as file:
            values = np.lib.format.read_array(file, allow_pickle=False)
            # A zip member's checksum is compared only at its end. np.save can append another array to a file.
            if file.read(len(np.lib.format.MAGIC_PREFIX)) not in (b"", np.lib.format.MAGIC_PREFIX):
                raise Damaged("it holds more values than its header says")
        return values

    return UnreadArray(shape, dtype.itemsize, load)
