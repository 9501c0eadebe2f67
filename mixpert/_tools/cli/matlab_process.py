"""A script that answers one question about a MATLAB file, with a pickle. It imports nothing of mixpert's."""

import pickle
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

_INTEGERS = {name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}
_TYPES = {"double": "float64", "sparse": "float64", "single": "float32", "logical": "bool", **_INTEGERS}
_HEADER_BYTES, _COMPRESSED = 128, 15


def headers(path: str, wanted: str) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
    """Return each array's shape and class. A struct has to be loaded for those, so structs are a last resort."""
    listed = [x for x in scipy.io.whosmat(path) if not x[0].startswith("__")]
    found = {name: (shape, np.dtype(_TYPES[kind])) for name, shape, kind in listed if kind in _TYPES}
    if wanted not in found and (wanted or not found):
        for name in (name for name, _, kind in listed if kind == "struct"):
            found |= {field: (x.shape, x.dtype) for field, x in _arrays(path, name).items()}
    return found


def values(path: str, wanted: str) -> Any:
    variable = wanted.partition(".")[0]
    if scipy.io.matlab.matfile_version(path)[0] == 1:
        with open(path, "rb") as file:
            alone = dict(scipy.io.matlab.varmats_from_mat(file))[variable].getbuffer()
        if _COMPRESSED in alone[_HEADER_BYTES : _HEADER_BYTES + 4]:
            zlib.decompress(alone[_HEADER_BYTES + 8 :])  # SciPy can stop before the checksum
    return _arrays(path, variable)[wanted]


def _arrays(path: str, variable: str) -> dict[str, Any]:
    found = [(variable, scipy.io.loadmat(path, variable_names=[variable], spmatrix=False)[variable])]
    for name, x in found:
        if type(x) is np.ndarray and x.dtype.names and x.size == 1:
            found += [(f"{name}.{field}", x[field].item()) for field in x.dtype.names]
    return {name: x for name, x in found if hasattr(x, "dtype") and x.dtype.kind in "biufc"}


if __name__ == "__main__":
    question, path, name, limit = sys.argv[1:]
    answer: Any
    try:
        if sys.platform == "linux":  # so that a huge struct fails as it is allocated
            import resource

            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            room = 4 * min(int(limit), 2**50) + 3 * Path(path).stat().st_size + 2**26
            if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
                resource.setrlimit(resource.RLIMIT_AS, (used + room, -1))
        answer = (headers if question == "headers" else values)(path, name)
    except Exception as error:
        answer = MemoryError() if isinstance(error, MemoryError) else ValueError(str(error))
    pickle.dump(answer, sys.stdout.buffer, protocol=5)
