"""The numeric variables of MATLAB files, and the fields of their structs, through SciPy's reader.

One wrong byte can crash that reader, so it runs in a process of its own: `matlab_process.py`.
"""

import functools
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from . import delimited
from .sparse import checked_sparse
from .stored import Damaged, FileRequest, Unreadable, UnreadArray


def contents(request: FileRequest) -> dict[str, UnreadArray]:
    with request.path.open("rb") as file:
        if b"\0" not in file.read(128):  # as MATLAB's -ascii writes, and Octave by default
            return delimited.contents(request)
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            raise Unreadable("it is in MATLAB's version 7.3 format. Save it again with -v7")
    found = {
        name: UnreadArray(shape, dtype.itemsize, functools.partial(_load, request, name, dtype))
        for name, (shape, dtype) in _ask("headers", request, request.name or "").items()
    }
    if request.name is not None or not any("." in name for name in found):
        return found
    matrices = {  # SuiteSparse lists the explicit zeros of its matrix as another
        name: x._replace(note=f"Read {name} from {request.path}.")
        for name, x in found.items()
        if min(x.shape) > 1 and name != "Problem.Zeros"
    }
    return matrices or found


def _load(request: FileRequest, name: str, dtype: np.dtype[Any]) -> Any:
    """Load a variable in the type of its class.

    MATLAB stores whole numbers in narrower integers where they fit. A huge one is refused, since a float's own bits
    would read as that.
    """
    stored = _ask("values", request, name)
    is_sparse = scipy.sparse.issparse(stored)
    values = stored.data if is_sparse else stored
    if dtype.kind == "f" and values.dtype.kind in "iu" and (abs(values.astype(float)) > 2 / np.finfo(dtype).eps).any():
        raise Damaged(f"its class is {dtype}, but its values are huge {values.dtype}")
    checked = checked_sparse(stored.format, stored.shape, vars(stored)) if is_sparse else stored
    return checked.astype(dtype) if values.dtype.kind in "iu" else checked


def _ask(question: str, request: FileRequest, name: str) -> Any:
    script = Path(__file__).with_name("matlab_process.py")
    command = [sys.executable, "-P", str(script), question, str(request.path), name, str(request.memory_limit)]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        raise Damaged("SciPy's reader crashed on it")
    answer = pickle.loads(process.stdout)
    if isinstance(answer, MemoryError):
        raise Unreadable("it is damaged, or holds a struct that is over the limit. Raise --memory-limit if that fits")
    if isinstance(answer, Exception):
        raise answer
    return answer
