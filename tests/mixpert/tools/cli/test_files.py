import gzip
import json
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from checks import read_values, slow
from reference import SHARED_DATA, needs_data, random

from mixpert._tools.cli.operands import byte_count, in_one_type

X = random(0, (3, 4))
BANNER = "%%MatrixMarket matrix"
MTX = f"{BANNER} coordinate real general\n% a comment\n2 2 3\n1 1 1234.5\n2 1 -1.5e-03\n2 2 0.25\n"
MTX_VALUES = [[1234.5, 0], [-1.5e-3, 0.25]]


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def read_text(tmp_path, text):
    (tmp_path / "m.mtx").write_bytes(text.encode())
    return read_values(str(tmp_path / "m.mtx"))


@pytest.mark.parametrize("saved", [X, X.astype(">f4"), np.asfortranarray(X), np.asfortranarray(X.astype(">f4"))])
def test_npy_in_any_byte_order_or_layout(tmp_path, saved):
    np.save(tmp_path / "x.npy", saved)
    assert_same(read_values(str(tmp_path / "x.npy")), X)


SAVERS = {
    "x.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "x.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "x.mat": scipy.io.savemat,
}
FILES = [pytest.param(x, marks=[slow] * x.endswith(".mat")) for x in SAVERS]  # each read of that starts processes


@pytest.mark.parametrize("file", FILES)
def test_a_name_picks_an_array(tmp_path, file):
    path = tmp_path / file
    SAVERS[file](path, {"first": X, "second": 2 * X})
    assert_same(read_values(f"{path}:second"), 2 * X)
    with pytest.raises(ValueError, match=r"2 arrays: 'first', 'second'\. Pick one"):
        read_values(str(path))
    with pytest.raises(ValueError, match=r"no numeric array 'third'\. It holds 'first', 'second'"):
        read_values(f"{path}:third")
    SAVERS[file](path, {"only": X})
    assert_same(read_values(str(path)), X)


def test_colons_in_paths_and_names(tmp_path):
    np.savez(tmp_path / "at 12:30.npz", **{"dense/kernel:0": X, "other": X.T})
    assert_same(read_values(f"{tmp_path}/at 12:30.npz:dense/kernel:0"), X)


def test_bfloat16(tmp_path):
    narrow = X.astype(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"w": narrow}, tmp_path / "x.safetensors")
    assert_same(read_values(str(tmp_path / "x.safetensors")), narrow)
    np.save(tmp_path / "x.npy", narrow)
    with pytest.raises(ValueError, match="without its type"):
        read_values(str(tmp_path / "x.npy"))


def test_a_sparse_npz(tmp_path):
    sparse = scipy.sparse.csc_array(np.triu(X).astype(float))
    scipy.sparse.save_npz(tmp_path / "s.npz", sparse)
    assert_same(read_values(str(tmp_path / "s.npz")), sparse.toarray())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate real symmetric\n2 2 2\n1 1 1\n2 1 3", [[1, 3], [3, 0]]),
        ("coordinate real symmetric\n2 2 2\n1 1 1\n1 2 3", [[1, 3], [3, 0]]),
        ("coordinate real skew-symmetric\n2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate pattern symmetric\n2 2 1\n2 1", [[0, 1], [1, 0]]),
        ("coordinate integer general\n1 2 2\n1 1 9007199254740993\n1 2 -8.0", [[2**53 + 1, -8]]),
        ("coordinate complex hermitian\n2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate real general\n1 2 2\n1 1 -Inf\n1 2 1", [[-np.inf, 1]]),
        ("coordinate real general\n1 2 0", [[0, 0]]),
        ("array real general\n2 2\n1\n2\n3\n4", [[1, 3], [2, 4]]),
        ("array real symmetric\n2 2\n1\n2\n3", [[1, 2], [2, 3]]),
        ("array real skew-symmetric\n2 2\n2", [[0, -2], [2, 0]]),
    ],
)
def test_matrix_market_kinds(tmp_path, text, expected):
    assert read_text(tmp_path, f"{BANNER} {text}").tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        MTX.replace("\n", "\r\n"),
        MTX.replace("\n", "\r"),
        MTX.replace(" ", "\N{NO-BREAK SPACE}"),
        MTX.replace(" ", " \t"),
        MTX.replace("\n", "\n\n% more\n"),
        MTX.replace("0.25", "+2.5D-01"),
        MTX.upper(),
        f"\N{BYTE ORDER MARK}{MTX}",
    ],
)
def test_matrix_market_as_people_save_it(tmp_path, text):
    assert read_text(tmp_path, text).tolist() == MTX_VALUES


def test_gzipped_matrix_market(tmp_path):
    (tmp_path / "M.MTX.GZ").write_bytes(gzip.compress(MTX.encode()))
    assert read_values(str(tmp_path / "M.MTX.GZ")).tolist() == MTX_VALUES


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MTX.replace("0.25", "0,25"), "line 6 is '2 2 0,25'"),
        (MTX.replace("0.25", "0.25 0.5"), "line 6 .* one number"),
        (MTX.replace("real", "integer"), "line 4 .* one integer"),
        (MTX.replace("real", "pattern"), "line 4 .* no value"),
        (MTX.replace("0.25", "1e999"), "outside float64's range"),
        (MTX.replace("0.25", "1e-999"), "outside float64's range"),
        (f"{BANNER} coordinate integer general\n1 1 2\n1 1 {2**62}\n1 1 {2**62}", "outside int64's range"),
        (MTX.replace("1 1 1234", "0 1 1234"), "count from 1"),
        (MTX.replace("2 2 0.25", "3 2 0.25"), r"line 6 has the place \(3, 2\)"),
        (MTX.replace("2 2 3", "2 2 2"), "past the 2 entries"),
        (MTX.replace("2 2 3", "2 2 999999999999"), "truncated, with 3 of"),
        (MTX.replace("general", "symmetric").replace("1 1 1234", "1 2 1234"), r"both \(2, 1\) and \(1, 2\)"),
        (f"{BANNER} coordinate real symmetric\n2 3 1\n2 1 5", "marked symmetric but is 2 x 3"),
        (f"{BANNER} array real general\n0 4\n", "0 x 4, so it holds no values"),
        (MTX.partition("\n")[2], "not a banner"),
        (MTX.partition("\n")[0], "not by the matrix's size"),
    ],
)
def test_matrix_market_is_never_misread(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize("file", [*FILES, "x.npy", "x.mtx.gz"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.9])
def test_truncated_files(tmp_path, file, kept):
    path, values = tmp_path / file, random(0, (20, 20))
    if file == "x.mtx.gz":
        with gzip.open(path, "wb") as zipped:
            scipy.io.mmwrite(zipped, values)
    else:
        SAVERS.get(file, lambda path, arrays: np.save(path, arrays["x"]))(path, {"x": values})
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"{file}.*(empty|truncated)"):
        read_values(str(path))


def test_pickles_are_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(tmp_path / "x.npy", np.array([Trap()]))
    np.savez(tmp_path / "x.npz", x=np.array([Trap()]))
    for file in ("x.npy", "x.npz"):
        with pytest.raises(ValueError, match="never loaded"):
            read_values(str(tmp_path / file))
    assert not (tmp_path / "sprung").exists()


def test_size_is_refused_from_the_header(tmp_path):
    """Neither file has a body."""
    (tmp_path / "x.mtx").write_text(f"{BANNER} coordinate real general\n1000000 1000000 5\n")
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    for file in ("x.mtx", "x.npy"):
        with pytest.raises(ValueError, match=r"1000000 x 1000000 .* Raise --memory-limit"):
            read_values(str(tmp_path / file))


@pytest.mark.parametrize("file", FILES)
def test_the_limit_is_adjustable(tmp_path, file):
    SAVERS[file](tmp_path / file, {"x": X})
    assert_same(read_values(str(tmp_path / file), X.nbytes), X)
    with pytest.raises(ValueError, match="over the limit"):
        read_values(str(tmp_path / file), X.nbytes - 1)
    assert [byte_count(text) for text in ("48", "1.5k", "2 GiB")] == [48, 1536, 2**31]


def test_other_files(tmp_path):
    (tmp_path / "x.xlsx").write_text("1,2")
    np.save(tmp_path / "text.npy", np.array(["1"]))
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "f8.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"\0")
    causes = {
        "x.xlsx": "unknown kind",
        "gone.npy": "no such file",
        "": "folder",
        "text.npy": "not numbers",
        "text.npy:x": "no name",
        "f8.safetensors": "F8_E4M3",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            read_values(str(tmp_path / name))


@needs_data
def test_real_matrix_market_files():
    for path in (SHARED_DATA / "mtx").glob("*.mtx"):
        assert_same(read_values(str(path)), scipy.io.mmread(path, spmatrix=False).toarray())


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (X, X.astype(float), "float64"),
        (X.astype("float16"), X.astype(ml_dtypes.bfloat16), "float32"),
        (X.astype(float), 1j * X, "complex128"),
        (np.array([3]), np.array([True]), "float64"),
        (np.array([3]), X, "float32"),
        (np.array([2**24 + 1]), X, "float64"),
        (np.array([np.nan], "float32"), X, "float32"),
    ],
)
def test_the_common_type_loses_no_digit(a, b, expected):
    converted, _ = in_one_type("ab", (a, b))
    assert [x.dtype.name for x in converted] == [expected] * 2
    np.testing.assert_array_equal(converted[0], a.astype(np.complex128))


def test_digits_are_lost_only_on_request():
    with pytest.raises(ValueError, match="a holds more digits than float64"):
        in_one_type("ab", (np.array([2**53 + 1]), X))
    with pytest.raises(ValueError, match="too large for float16"):
        in_one_type("ab", (1e6 * X, X), "float16")
    with pytest.raises(ValueError, match="imaginary part"):
        in_one_type("ab", (1j * X, X), "float64")
    _, notes = in_one_type("ab", (np.array([0.1, 0.5, 1e-60]), X), "float32")
    assert notes == (
        "a holds float64: float32 rounds 2 of its values, 1 of them to zero. Errors are against the rounded values.",
    )
