import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from reference import SHARED_DATA, needs_data

from mixpert._tools.cli import main
from mixpert._tools.cli.files import read_array

X = np.array([[1.1, 0, 2.3, 0], [0, 3.1, 0, 0], [4.7, 0, 0, 5.3], [0, 0, 6.9, 7.7]])
SPARSE = scipy.sparse.csc_array(X)
LAYOUTS = ["csr", "csc", "bsr", "coo", "dia"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(x):
    return x.toarray() if scipy.sparse.issparse(x) else x


def misread_offsets(name, changes):
    """Where one changed byte gives other values, and no refusal."""
    path, expected, offsets = Path(name), read_array(name), set()
    whole = path.read_bytes()
    for offset, byte in enumerate(whole):
        for changed in changes(byte):
            path.write_bytes(whole[:offset] + bytes([changed]) + whole[offset + 1 :])
            try:
                values = read_array(name, 2**16)
            except ValueError:
                continue
            if not np.array_equal(values, expected):
                offsets.add(offset)
    path.write_bytes(whole)
    return offsets


@pytest.mark.slow
@pytest.mark.parametrize(("matrix", "compressed"), [(X, False), (1j * SPARSE, False), (SPARSE, True)])
def test_one_changed_byte_in_a_matlab_file(matrix, compressed):
    """With no checksum, a changed value, index or count of rows can leave a valid file. Nothing else may."""
    scipy.io.savemat("x.mat", {"x": matrix}, do_compression=compressed)
    offsets, whole = misread_offsets("x.mat", lambda byte: (byte ^ 1, byte ^ 8, 7, 255)), Path("x.mat").read_bytes()
    is_sparse = scipy.sparse.issparse(matrix)
    values = matrix.data if is_sparse else matrix.T
    free = [values.real, *[values.imag] * np.iscomplexobj(values)]
    free += [matrix.indices, matrix.indptr[1:-1], np.int32(matrix.shape)] if is_sparse else []
    for array in [] if compressed else free:
        start = whole.rindex(array.tobytes())
        offsets -= set(range(start, start + array.nbytes))
    assert not offsets


@pytest.mark.slow
def test_one_changed_byte_in_a_sparse_npz():
    scipy.sparse.save_npz("x.npz", SPARSE)
    assert not misread_offsets("x.npz", lambda byte: [byte ^ 0x81])


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_classes(compressed):
    variables = {name: (3 * X[:3]).astype(name) for name in ("float32", "int8", "uint16", "int64", "complex64")}
    variables |= {"cube": X.reshape(2, 4, 2), "none": X[:0], "z": np.array([[complex(1, np.inf)]])}
    variables |= {"sparse": SPARSE[:3], "mask": SPARSE > 3, "counts": SPARSE.astype(int), "zero": SPARSE[1:2, :1]}
    scipy.io.savemat("x.mat", {"text": "skipped", **variables}, do_compression=compressed)
    for name, x in variables.items():
        np.testing.assert_array_equal(read_array(f"x.mat:{name}"), dense(x), strict=True)


@pytest.mark.parametrize("matrix", [X[:3], SPARSE[:3], 1j * X, 1j * SPARSE])
def test_matlab_version_4(matrix):
    scipy.io.savemat("x.mat", {"x": matrix, "text": "skipped"}, format="4")
    np.testing.assert_array_equal(read_array("x.mat"), dense(matrix), strict=True)
    Path("x.mat").write_bytes(Path("x.mat").read_bytes()[:60])
    with pytest.raises(ValueError, match="runs past its end"):
        read_array("x.mat")


def test_a_fractional_index_in_matlab_version_4():
    scipy.io.savemat("x.mat", {"x": SPARSE}, format="4")
    Path("x.mat").write_bytes(Path("x.mat").read_bytes().replace(struct.pack("d", 3), struct.pack("d", 2.5), 1))
    with pytest.raises(ValueError, match="no list of positions"):
        read_array("x.mat")


def test_a_shape_past_any_number():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**400,)})
    with pytest.raises(ValueError, match="impossible shape"):
        read_array("x.npy")


def test_big_endian_doubles_that_matlab_narrowed():
    fields = struct.pack(">4I4IHH4sHH2h", 6, 8, 6, 0, 5, 8, 1, 2, 1, 1, b"x", 4, 3, -2, 300)
    Path("x.mat").write_bytes(b"MATLAB 5.0".ljust(124) + b"\1\0MI" + struct.pack(">II", 14, len(fields)) + fields)
    np.testing.assert_array_equal(read_array("x.mat"), np.array([[-2.0, 300.0]]), strict=True)


@pytest.mark.parametrize(
    ("matrix", "offset", "byte", "cause"),
    [
        (X, 176, 127, "unknown type 127"),
        (X, 176, 12, "class is float64, but its values are int64"),
        (X, 160, 3, r"16 values for the shape \(3, 4\)"),
        (1j * X, 145, 0, "flags call for 1 arrays .* has 2"),
        (SPARSE, 187, 127, "sparse index 2,130,706,432"),
        (SPARSE, 240, 6, "count 6 entries, but it holds 7"),
        (SPARSE, 248, 12, r"integers past 2\*\*53"),
        (SPARSE, 248, 7, "7 rows and 14 values"),
    ],
)
def test_a_damaged_matlab_file(matrix, offset, byte, cause):
    scipy.io.savemat("x.mat", {"x": matrix})
    with open("x.mat", "r+b") as file:
        file.seek(offset)
        file.write(bytes([byte]))
    with pytest.raises(ValueError, match=cause):
        read_array("x.mat")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_sparse_layout(layout):
    matrix = SPARSE[:2].tobsr((1, 2)) if layout == "bsr" else SPARSE[:2].asformat(layout)
    scipy.sparse.save_npz("x.npz", matrix)
    np.testing.assert_array_equal(read_array("x.npz"), X[:2], strict=True)


@pytest.mark.parametrize(
    ("layout", "member", "change", "cause"),
    [
        *((layout, "indices", lambda x: x + 1, "sparse index") for layout in ("csr", "csc", "bsr")),
        ("csr", "indices", lambda x: x - 1, "sparse index -1"),
        ("csr", "indices", lambda x: x + 0.5, "no integer array 'indices'"),
        ("csr", "indptr", lambda x: [0, 10**9, 0, 0, 0], "do not rise"),
        ("csr", "indptr", lambda x: np.minimum(x, 6), "count 6 entries, but it holds 7"),
        ("csr", "indptr", lambda x: x[[0, -1]], "index pointer size"),
        ("bsr", "data", lambda x: np.ones((len(x), 3, 3)), "do not tile"),
        ("coo", "row", lambda x: x + np.int64(2**32), "sparse index 4,294,967,296"),
        ("dia", "offsets", lambda x: x + np.int64(2**32), "sparse index"),
        ("csr", "format", lambda x: "lil", "format is 'lil'"),
    ],
)
def test_a_sparse_npz_that_contradicts_itself(layout, member, change, cause):
    scipy.sparse.save_npz("x.npz", SPARSE.asformat(layout))
    arrays = dict(np.load("x.npz"))
    np.savez("x.npz", **arrays | {member: change(arrays[member])})
    with pytest.raises(ValueError, match=cause):
        read_array("x.npz")


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_a_header_that_would_leave_values_unread(name, save):
    save(name, np.ones((90, 90)))
    Path(name).write_bytes(Path(name).read_bytes().replace(b"(90, 90)", b"(10, 90)"))
    with pytest.raises(ValueError, match="more values than its header says"):
        read_array(name)


def test_a_zip_directory_that_hides_members():
    scipy.sparse.save_npz("x.npz", SPARSE)
    whole = bytearray(Path("x.npz").read_bytes())
    whole[whole.index(b"PK\1\2") + 33] = 127  # the length of the first entry's comment
    Path("x.npz").write_bytes(whole)
    with pytest.raises(ValueError, match="runs into the next"):
        read_array("x.npz")


@needs_data
def test_the_damaged_samples_are_one_line_each(capsys):
    for path in (SHARED_DATA / "damaged").iterdir():
        assert main(["matmul", str(path), str(path)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith(f"mixpert: Cannot read {path}")
