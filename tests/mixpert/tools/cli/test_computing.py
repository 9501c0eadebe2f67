"""`mixpert solve`, `eig`, `eigh` and `svd`."""

import json
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from checks import exhaustive_case, read_values, slow

from mixpert import wide
from mixpert._tools.cli import main

LONG = "0.1234567890123456789012345678901234567890123"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("0.1,0.2\n0.2,0.3\n")
    Path("b.txt").write_text("1 0.7\n")


def test_text_keeps_its_digits():
    Path("x.tsv").write_bytes(f'\ufeff{LONG}\t"-1E-300"\r\n{10**30 + 1}\t0e-999999999999999999999\r\n'.encode())
    found = np.vectorize(Fraction)(read_values("x.tsv", keeps_digits=True))
    assert found.tolist() == [[Fraction(LONG), Fraction(-1, 10**300)], [10**30 + 1, 0]]
    Path("x.mtx").write_text(f"%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n2 1 {LONG}\n2 1 +1D1\n")
    found = np.vectorize(Fraction)(read_values("x.mtx", keeps_digits=True))
    Path("long.mtx").write_text(f"%%MatrixMarket matrix array integer general\n1 1\n{10**30 + 1}\n")
    assert read_values("long.mtx", keeps_digits=True) == 10**30 + 1
    assert found.tolist() == [[0, 10 + Fraction(LONG)], [10 + Fraction(LONG), 0]]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_digits_go_where_scipy_puts_the_floats(layout, symmetry):
    a = np.arange(12).reshape(3, 4) ** 2 + 1j * np.arange(12).reshape(3, 4)
    square = a[:, :3]
    a = {"general": a, "symmetric": square + square.T, "skew-symmetric": square - square.T}.get(
        symmetry, square + square.conj().T
    )
    scipy.io.mmwrite("x.mtx", layout(a), symmetry=symmetry)
    found = wide.asarray(read_values("x.mtx", keeps_digits=True), dtype="complex64")
    np.testing.assert_array_equal(found.high, a)


@mpmath.workdps(120)
def sure_digits(text, true):
    """How many digits are written, once it is checked that they are within a unit of the last one."""
    written = Decimal(text).as_tuple()
    assert abs(mpmath.mpf(text) - mpmath.mpf(true)) <= mpmath.mpf(10) ** written.exponent
    return len(written.digits) * any(written.digits)


@slow
@pytest.mark.parametrize("command", ["eigh", exhaustive_case("svd")])
@mpmath.workdps(120)
def test_values_far_under_the_largest_get_more_words_and_then_fewer_digits(command, capsys):
    hilbert = mpmath.hilbert(30)
    Path("h.txt").write_text("\n".join(" ".join(mpmath.nstr(x, 70) for x in row) for row in hilbert.tolist()))
    values, vectors = mpmath.eigsy(hilbert)
    order = slice(None, None, 1 if command == "eigh" else -1)
    assert main([command, "h.txt", "--digits", "20", "--vectors" if command == "eigh" else "--u", "v.txt"]) == 0
    seen = capsys.readouterr()
    counts = list(map(sure_digits, seen.out.split()[order], values))
    assert 17 <= counts[0] < 20 == min(counts[2:])
    assert "only the sure digits of values" in seen.err
    for column, true in zip(np.loadtxt("v.txt", str).T[order], vectors.T.tolist(), strict=True):
        sign = mpmath.sign(mpmath.fdot(map(mpmath.mpf, column), true))
        assert max(sure_digits(text, sign * x) for text, x in zip(column, true, strict=True)) >= 15


@slow
@mpmath.workdps(120)
def test_a_slight_asymmetry_costs_digits(capsys):
    for entry, options in (("0.1000000000001", []), ("0.10000000000000002", ["--digits", "20"])):
        Path("s.csv").write_text(f"2,0.1\n{entry},1\n")
        assert main(["eigh", "s.csv", *options]) == 0
        seen = capsys.readouterr()
        assert "slightly asymmetric" in seen.err
    root = mpmath.sqrt(0.25 + mpmath.mpf(entry) / 10)
    assert all(15 <= x < 20 for x in map(sure_digits, seen.out.split(), [1.5 - root, 1.5 + root]))


@slow
def test_vectors_of_values_that_cannot_be_parted_get_a_warning(capsys):
    Path("s.csv").write_text("1,1e-70\n1e-70,1\n")
    assert main(["eigh", "s.csv", "--digits", "60", "--vectors", "v.txt"]) == 0
    assert "just one basis" in capsys.readouterr().err


@slow
def test_solve_answers_for_the_decimal_digits(capsys):
    assert main(["solve", "a.csv", "b.txt", "--digits", "50", "-o", "x.csv"]) == 0
    assert Path("x.csv").read_text() == f"-1.6{'0' * 48}e+01\n1.3{'0' * 48}e+01\n"
    assert "Reading" in (seen := capsys.readouterr()).err
    assert "x.csv" in seen.out

    Path("near.csv").write_text(f"0.1,0.1\n0.1,0.1{'0' * 39}1\n")
    assert main(["solve", "near.csv", "b.txt", "--digits", "50"]) == 0
    seen = capsys.readouterr()
    assert 20 <= sure_digits(seen.out.split()[1], -3 * 10**40) < 25
    assert "only the sure digits of x" in seen.err

    Path("tiny.csv").write_text("3e-300,1e-300\n1e-300,7e-300\n")
    assert main(["solve", "tiny.csv", "b.txt", "--digits", "50"]) == 0
    assert 20 <= sure_digits(capsys.readouterr().out.split()[0], "3.15e299") < 30

    Path("c.txt").write_text("0.2 0.3\n")
    assert main(["solve", "a.csv", "c.txt", "--digits", "20"]) == 0
    assert list(map(sure_digits, capsys.readouterr().out.split(), [0, 1])) == [0, 20]

    Path("singular.csv").write_text("0.1,0.3\n0.7,2.1\n")
    assert main(["solve", "singular.csv", "b.txt", "--digits", "20", "-o", "x.csv"]) == 2
    assert "singular" in capsys.readouterr().err
    assert Path("x.csv").read_text().startswith("-1.6")


@slow
@mpmath.workdps(60)
def test_eigh_and_svd_print_and_save(capsys):
    true = [(2 + sign * mpmath.sqrt(5)) / 10 for sign in (-1, 1)]
    assert main(["eigh", "a.csv", "--digits", "32", "--vectors", "v.txt"]) == 0
    assert all(abs(mpmath.mpf(x) - y) < 1e-32 for x, y in zip(capsys.readouterr().out.split(), true, strict=True))
    vectors = np.loadtxt("v.txt")
    np.testing.assert_allclose(vectors * np.array(true, float) @ vectors.T, [[0.1, 0.2], [0.2, 0.3]], rtol=1e-14)
    assert main(["svd", "a.csv", "--u", "u.npy", "--vh", "vh.tsv", "--json"]) == 0
    values = json.loads(capsys.readouterr().out)["values"]
    np.testing.assert_allclose(np.load("u.npy") * values @ np.loadtxt("vh.tsv"), [[0.1, 0.2], [0.2, 0.3]], rtol=1e-14)


@slow
@mpmath.workdps(120)
def test_eig_answers_for_the_decimal_digits(capsys):
    Path("g.csv").write_text("0.1,-0.2\n0.3,0.4\n")
    assert main(["eig", "g.csv", "--digits", "20", "--vectors", "v.txt"]) == 0
    seen = capsys.readouterr()
    assert seen.out.split() == [f"2.5{'0' * 18}e-01{sign}{mpmath.nstr(mpmath.sqrt(3.75), 20)}e-01j" for sign in "-+"]
    assert "warning" not in seen.err
    vectors = np.loadtxt("v.txt", complex)
    np.testing.assert_allclose([[0.1, -0.2], [0.3, 0.4]] @ vectors, vectors * list(map(complex, seen.out.split())))


@slow
@mpmath.workdps(120)
def test_a_vector_that_unlike_rows_magnify_gets_only_its_sure_digits():
    a = np.array([[2, 1, -1, 0], [1, 3, 1, 1], [2, 1, 3, 1], [1, 1, -1, 7]], object)
    units = np.array([mpmath.mpf(10) ** 20, 1, 1, 1])
    Path("u.txt").write_text(
        "\n".join(" ".join(mpmath.nstr(x * 1, 5) for x in row) for row in a * mpmath.mpf(1) * units[:, None] / units)
    )
    assert main(["eig", "u.txt", "--digits", "20", "--vectors", "v.txt", "-o", "w.txt"]) == 0
    column = np.loadtxt("v.txt", str)[:, abs(np.loadtxt("w.txt", complex) - 4).argmin()]
    real_parts = [text[: text.index("e") + 4] for text in column]
    assert list(map(sure_digits, real_parts, [0, mpmath.sqrt(0.5), mpmath.sqrt(0.5), 0])) == [0, 20, 20, 0]


@slow
@mpmath.workdps(120)
def test_a_defective_matrix_gets_only_its_sure_digits(capsys):
    Path("j.csv").write_text("0.4,0.1\n-0.1,0.2\n")
    assert main(["eig", "j.csv", "--digits", "50"]) == 0
    seen = capsys.readouterr()
    assert all(25 <= sure_digits(text[: text.index("e") + 4], "0.3") < 35 for text in seen.out.split())
    assert "defective" in seen.err


@slow
@mpmath.workdps(120)
def test_a_pair_answers_for_the_decimal_digits(capsys):
    Path("i.csv").write_text("1,0\n0,1\n")
    Path("near.csv").write_text(f"0.1,0.0{'9' * 20}\n0.0{'9' * 20},0.1\n")
    assert main(["eigh", "i.csv", "near.csv", "--digits", "20"]) == 0
    true = 1 / (mpmath.mpf("0.2") - mpmath.mpf("1e-21")), "1e21"
    assert min(map(sure_digits, capsys.readouterr().out.split(), true)) == 20
    assert main(["eigh", "i.csv", "a.csv", "--digits", "20"]) == 2
    assert "not positive definite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eigh a.csv --digits 65", "the most is 64"),
        ("eigh a.csv --digits 20 -o w.npy", "only text holds them all"),
        ("eigh a.csv -o w.txt --vectors w.txt", "its own name"),
        ("svd a.csv -o a.csv", "it is the input"),
        ("svd a.csv --digits 20 --memory-limit 100", "--memory-limit"),
        ("eig b.txt", "b.txt: Expected a square matrix"),
        ("eigh a.csv b.txt", "a.csv and b.txt: b must have the shape of a"),
        ("eigh b.txt", "b.txt: Expected a square matrix"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(command, message, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.txt"]
