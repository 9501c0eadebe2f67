from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from checks import read_values
from reference import SHARED_DATA, needs_data

from mixpert._tools.cli import main

X = np.array([[1.1, 0, 2.3, 0], [0, 3.1, 0, 0], [4.7, 0, 0, 5.3], [0, 0, 6.9, 7.7]])
SPARSE = scipy.sparse.csc_array(X)
LAYOUTS = ["csr", "csc", "bsr", "coo", "dia"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def misread_offsets(name, changes):
    """Where one changed byte gives other values, and no refusal."""
    path, expected, offsets = Path(name), read_values(name), set()
    whole = path.read_bytes()
    for offset, byte in enumerate(whole):
        for changed in changes(byte):
            path.write_bytes(whole[:offset] + bytes([changed]) + whole[offset + 1 :])
            try:
                values = read_values(name, 2**16)
            except ValueError:
                continue
            if not np.array_equal(values, expected):
                offsets.add(offset)
    path.write_bytes(whole)
    return offsets


@pytest.mark.slow
def test_one_changed_byte_in_a_sparse_npz():
    scipy.sparse.save_npz("x.npz", SPARSE)
    assert not misread_offsets("x.npz", lambda byte: [byte ^ 0x81])


def test_a_shape_past_any_number():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**400,)})
    with pytest.raises(ValueError, match="impossible shape"):
        read_values("x.npy")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_sparse_layout(layout):
    matrix = SPARSE[:2].tobsr((1, 2)) if layout == "bsr" else SPARSE[:2].asformat(layout)
    scipy.sparse.save_npz("x.npz", matrix)
    np.testing.assert_array_equal(read_values("x.npz"), X[:2], strict=True)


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
        read_values("x.npz")


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_a_header_that_would_leave_values_unread(name, save):
    save(name, np.ones((90, 90)))
    Path(name).write_bytes(Path(name).read_bytes().replace(b"(90, 90)", b"(10, 90)"))
    with pytest.raises(ValueError, match="more values than its header says"):
        read_values(name)


def test_a_zip_directory_that_hides_members():
    scipy.sparse.save_npz("x.npz", SPARSE)
    whole = bytearray(Path("x.npz").read_bytes())
    whole[whole.index(b"PK\1\2") + 33] = 127  # the length of the first entry's comment
    Path("x.npz").write_bytes(whole)
    with pytest.raises(ValueError, match="runs into the next"):
        read_values("x.npz")


@needs_data
def test_the_damaged_samples_are_one_line_each(capsys):
    for path in (SHARED_DATA / "damaged").iterdir():
        assert main(["matmul", str(path), str(path)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith(f"mixpert: Cannot read {path}")
