"""Each read starts two processes, so most of these are slow."""

import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from checks import exhaustive_case, read_values, slow, sweep
from reference import SHARED_DATA, needs_data

from mixpert._tools.cli.files import read_array

X = np.array([[1.1, 0, 2.3, 0], [0, 3.1, 0, 0], [4.7, 0, 0, 5.3], [0, 0, 6.9, 7.7]])
SPARSE = scipy.sparse.csc_array(X)
VARIABLES = {name: (3 * X[:3]).astype(name) for name in ("float32", "int8", "uint16", "int64", "complex64")}
VARIABLES |= {"cube": X.reshape(2, 4, 2), "none": X[:0], "z": np.array([[complex(1, -2)]]), "sparse": SPARSE[:3]}
VARIABLES |= {"mask": SPARSE > 3, "counts": SPARSE.astype(np.int32), "zero": SPARSE[1:2, :1]}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(x):
    return x.toarray() if scipy.sparse.issparse(x) else x


def change(offset, byte):
    with open("x.mat", "r+b") as file:
        file.seek(offset)
        file.write(bytes([byte]))


@slow
@sweep("name", VARIABLES)
def test_each_class(name):
    scipy.io.savemat("x.mat", {"text": "skipped", **VARIABLES}, do_compression=len(name) % 2)
    expected = dense(VARIABLES[name]).astype(float if name == "counts" else VARIABLES[name].dtype)  # MATLAB's class
    np.testing.assert_array_equal(read_values(f"x.mat:{name}"), expected, strict=True)


@slow
@sweep("matrix", [X[:3], SPARSE[:3], 1j * X, 1j * SPARSE])
def test_version_4(matrix):
    scipy.io.savemat("x.mat", {"x": matrix, "text": "skipped"}, format="4")
    np.testing.assert_array_equal(read_values("x.mat"), dense(matrix), strict=True)
    Path("x.mat").write_bytes(Path("x.mat").read_bytes()[:60])
    with pytest.raises(ValueError, match="truncated"):
        read_values("x.mat")


@slow
def test_big_endian_doubles_that_matlab_narrowed():
    fields = struct.pack(">4I4IHH4sHH2h", 6, 8, 6, 0, 5, 8, 1, 2, 1, 1, b"x", 4, 3, -2, 300)
    Path("x.mat").write_bytes(b"MATLAB 5.0".ljust(124) + b"\1\0MI" + struct.pack(">II", 14, len(fields)) + fields)
    np.testing.assert_array_equal(read_values("x.mat"), np.array([[-2.0, 300.0]]), strict=True)


def test_the_one_matrix_of_a_struct():
    problem = {"title": "text", "A": SPARSE, "Zeros": SPARSE * 0, "b": X[:, :1], "id": 7}
    scipy.io.savemat("x.mat", {"Problem": problem}, do_compression=True)
    values, note = read_array("x.mat")
    np.testing.assert_array_equal(values, X, strict=True)
    assert "Problem.A" in note


@slow
def test_fields_by_name():
    scipy.io.savemat("x.mat", {"p": {"A": X, "aux": {"B": 1j * X}}})
    np.testing.assert_array_equal(read_values("x.mat:p.aux.B"), 1j * X, strict=True)
    with pytest.raises(ValueError, match=r"'p\.A', 'p\.aux\.B'\. Pick one"):
        read_values("x.mat")


@slow
def test_a_huge_struct_is_refused_as_it_is_allocated():
    scipy.io.savemat("x.mat", {"p": {"A": np.zeros((4000, 4000))}}, do_compression=True)
    with pytest.raises(ValueError, match="struct that is over the limit"):
        read_values("x.mat", 1000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(512), "again with -v7"),
        (b"# Created by Octave\n# name: A\n# type: range\n1 5 1\n", "Octave's own text format"),
    ],
    ids=["HDF5", "Octave"],
)
def test_other_formats_with_that_ending(content, cause):
    Path("x.mat").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_values("x.mat")


@pytest.mark.parametrize(
    ("matrix", "offset", "byte", "cause"),
    [
        pytest.param(X, 176, 127, "damaged", marks=slow),  # on which SciPy crashes
        pytest.param(SPARSE, 187, 127, "sparse index 2,130,706,432", marks=slow),
        exhaustive_case(X, 176, 12, "class is float64, but its values are huge int64"),
        exhaustive_case(X, 160, 3, "damaged"),
        exhaustive_case(SPARSE, 248, 12, "huge int64"),
    ],
)
def test_a_damaged_file(matrix, offset, byte, cause):
    scipy.io.savemat("x.mat", {"x": matrix})
    change(offset, byte)
    with pytest.raises(ValueError, match=cause):
        read_values("x.mat")


@slow
@sweep("from_end", range(1, 13))
def test_the_checksum_covers_the_last_bytes(from_end):
    scipy.io.savemat("x.mat", {"x": SPARSE}, do_compression=True)
    whole = Path("x.mat").read_bytes()
    change(len(whole) - from_end, whole[-from_end] ^ 1)
    with pytest.raises(ValueError, match="damaged"):
        read_values("x.mat")


@slow
@needs_data
def test_a_file_from_suitesparse():
    path = SHARED_DATA / "mtx" / "fs_183_3.mat"
    expected = scipy.io.loadmat(path, simplify_cells=True, spmatrix=False)["Problem"]["A"].toarray()
    for spec in (str(path), f"{path}:Problem.A"):
        np.testing.assert_array_equal(read_values(spec), expected, strict=True)
