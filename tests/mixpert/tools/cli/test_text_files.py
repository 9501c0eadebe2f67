import gzip
import json
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
import scipy.io
from checks import read_values, slow
from reference import SHARED_DATA, needs_data, random

from mixpert import wide
from mixpert._tools.cli import main
from mixpert._tools.cli.files import read_array
from mixpert._tools.cli.sure_digits import Bounded
from mixpert._tools.cli.writing import write_array

MATRIX = [[1, -2.5], [0.03, 4]]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(ending, text):
    Path(f"m.{ending}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return f"m.{ending}"


@pytest.mark.parametrize(("ending", "separator"), [("csv", ","), ("tsv", "\t"), ("TXT", " "), ("dat.gz", ";")])
@pytest.mark.parametrize("shape", [(3, 4), (1, 4), (400, 1), (1, 1)])
@pytest.mark.parametrize("factor", [1, 1 - 2j])
def test_what_numpy_saves_comes_back(ending, separator, shape, factor):
    values = random(0, shape, np.float64) * factor
    np.savetxt(f"m.{ending}", values, delimiter=separator, header="a, b")
    np.testing.assert_array_equal(read_values(f"m.{ending}"), values, strict=True)


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("csv", "\N{BYTE ORDER MARK}1,-2.5\r\n0.03,4\r\n"),
        ("csv", "1,-2.5\r.03,4."),
        ("csv", '"1","-2.5"\n\n 3E-2 , +4\n  \n'),
        ("csv", "1\t,\t-2.5\n0.03\t,\t4"),
        ("csv", "1;-2,5\n0,03;4"),
        ("csv", '1,"-2,5"\n"0,03",4'),
        ("csv", "1`,-2.5`20.\n3.*^-2,4``30"),
        ("csv", "1/1,-5/2\n3/100,8//2"),
        ("txt", " 1.0Q+00 -0.25q1\n 3.0Q-02  4.0Q+00"),
        ("txt", "[ 1.0  -2.5]\n[0.03   4.0]"),
        ("txt", "[[ 1.   -2.5 ]\n [ 0.03  4.  ]]"),
        ("csv", "1 \N{MINUS SIGN}2.5\n0.03 4"),
        ("csv", "#by a script\n1\t-2.5\n  # more\n0.03\t4"),
        ("csv.gz", gzip.compress(b"1|-2.5\n0.03|4", mtime=0)),
        ("tsv", "1\t-2,5\n0,03\t4\n"),
        ("txt", "   1   -2.5\n0.03\t4\t\n"),
        ("txt", "1,-2.5\n0.03,4"),
        ("txt", "1\t-2.5\r\n0.03\t4\r\n".encode("utf-16")),
        ("txt", "\N{BYTE ORDER MARK}1\t-2.5\n0.03\t4".encode("utf-16-be")),
        ("txt", "# name: A\n# type: matrix\n# rows: 2\n# columns: 2\n 1 -2.5\n 0.03 4\n\n\n"),
        ("txt", "1, -2.5\n0.03, 4"),
        ("mat", "   1.0e+00  -2.5e+00\n   3.0e-02   4.0e+00\n"),
        ("dat", "  0.1D+01 -0.25d1\n  0.3D-01  0.4D+01"),
    ],
)
def test_text_as_people_save_it(ending, text, monkeypatch):
    monkeypatch.delattr("json.detect_encoding")  # which is not public
    values, note = read_array(saved(ending, text))
    assert (values.tolist(), note) == (MATRIX, "")


@pytest.mark.parametrize(
    ("text", "columns"), [("1,-2.5,\n0.03,4,,\n,,\n,,\n", "columns 3, 4"), (",1,-2.5\n,0.03,4", "column 1")]
)
def test_an_empty_column_is_dropped_with_a_note(text, columns):
    values, note = read_array(saved("csv", text))
    assert (values.tolist(), note) == (MATRIX, f"Skipped in m.csv: the empty {columns}.")


@pytest.mark.parametrize(
    "text",
    [
        "1. + 2.*I,-I\n0.5`20. - 1.5*^-10*I,3",
        '"1. + 2.*I","-I"\n"0.5 - 1.5*^-10*I",3',
        " (1.0,2.0) (0.0,-1.0)\n (  0.5000E+00, -0.15Q-09) (3.0,+0.0)",
        "(1.0,2.0),(0.0,-1.0)\n(0.5,-1.5e-10),(3.,0.)",
        "1.0 + 2.0im\t0.0 - 1.0im\n0.5 - 1.5e-10im\t3.0 + 0.0im",
        "[    (1.0 + 2.0j)  (0.0 - 1.0j)]\n[(0.5 - 1.5e-10j)           3.0]",
        "1.0000 + 2.0000i   0.0000 - 1.0000i\n1/2 - 1.5e-10i   3",
    ],
    ids=["Mathematica", "quoted", "Fortran", "Fortran with commas", "Julia", "mpmath", "MATLAB"],
)
@jax.enable_x64(True)
def test_complex_numbers_as_each_language_writes_them(text):
    assert read_values(saved("txt", text)).tolist() == [[1 + 2j, -1j], [0.5 - 1.5e-10j, 3]]
    expected = wide.asarray([["1+2j", "-1j"], ["0.5-1.5e-10j", "3"]])
    np.testing.assert_array_equal(wide.asarray(read_values("m.txt", keeps_digits=True)).words, expected.words)


@pytest.mark.parametrize("last", [2.5 + 1j, -12.125 - 0.75j, 1e-20 + 3e30j, complex(np.inf, -np.inf)])
def test_complex_numbers_that_numpy_has_lined_up(last):
    matrix = np.array([[1.5 + 2j, 3 + 4j], [1 - 1j, last]])
    for values in (matrix, matrix[:, :1], matrix[1:]):
        np.testing.assert_array_equal(read_values(saved("txt", str(values))), values)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_that_does_not_keep_ascii_is_named(encoding):
    with pytest.raises(ValueError, match=r"another encoding\. Save it as UTF-8"):
        read_array(saved("csv", "1,-2.5\n0.03,4".encode(encoding)))


@pytest.mark.parametrize(
    ("text", "lines", "has_labels"),
    [
        ("x,y\n1,-2.5\n0.03,4", [1], False),
        ("T (\N{DEGREE SIGN}C),y\n1,-2.5\n0.03,4".encode("cp1252"), [1], False),
        ("Trial 3; stiffness,\n,\nx,y\nkg,mm\n1,-2.5\n0.03,4", [1, 2, 3, 4], False),
        ("Run 3 of 12 in May\n1 -2.5\n0.03 4", [1], False),
        ("Stiffness\n1,-2.5\n0.03,4", [1], False),
        ("sep=;\n1;-2.5\n0.03;4", [1], False),
        ("0,1\n1.0,-2.5\n0.03,4.0", [1], False),
        (",0,1\n0,1.0,-2.5\n1,0.03,4.0", [1], True),
        (";0;1\n7;1;-2,5\n9;0,03;4", [1], True),
        ("\t0\t1\nrow a\t1.0\t-2.5\nrow b\t0.03\t4.0", [1], True),
        ("      0    1\n0  1.00 -2.5\n1  0.03  4.0", [1], True),
        ("Unnamed: 0,x,y\n0,1.0,-2.5\n1,0.03,4.0", [1], True),
        ("date,x,y\n2026-01-01,1.0,-2.5\n2026-01-02,0.03,4.0", [1], True),
        ('"","V1","V2"\n"1",1,-2.5\n"2",0.03,4', [1], True),
        ('"V1" "V2"\n"1" 1 -2.5\n"2" 0.03 4', [1], True),
        ('x y\n"a, b" 1 -2.5\nc 0.03 4', [1], True),
        ("a,1,-2.5\nb,0.03,4", [], True),
        ("#,x,y\n1,1,-2.5\n2,0.03,4", [1], True),
        (",0.1,0.2\n0,1,-2.5\n1,0.03,4", [1], True),
        ("gene,x,y\nTP53,1,-2.5\n7SK,0.03,4", [1], True),
    ],
)
def test_titles_headers_and_labels_are_skipped_and_named(text, lines, has_labels):
    values, note = read_array(saved("csv", text))
    assert values.tolist() == MATRIX
    assert [x for x in range(1, 7) if f"line {x} " in note] == lines
    assert ("column 1" in note) == has_labels


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_random_floats_under_the_header_of_pandas(columns):
    values = random(0, (5, columns), np.float64).tolist()
    text = "\n".join(",".join(map(repr, row)) for row in [range(columns), *values])
    assert read_values(saved("csv", text)).tolist() == values


@pytest.mark.parametrize(
    ("text", "as_row", "as_header"),
    [
        ("0,1,2\n5,7,1", [[0, 1, 2], [5, 7, 1]], [[5, 7, 1]]),
        ("0,1,2\n0.5,1.5,2.5", [[0, 1, 2], [0.5, 1.5, 2.5]], [[0.5, 1.5, 2.5]]),
        ("0,1\n0.30000000000000004,0.5", [[0, 1], [0.1 + 0.2, 0.5]], [[0.1 + 0.2, 0.5]]),
        ("0\n0.25\n0.5", [[0], [0.25], [0.5]], [[0.25], [0.5]]),
        ("0 1\n0.099833416646828155 0.5", [[0, 1], [0.099833416646828155, 0.5]], [[0.099833416646828155, 0.5]]),
        ("2010,2015,2020\n0.5,1.5,2.5", [[2010, 2015, 2020], [0.5, 1.5, 2.5]], [[0.5, 1.5, 2.5]]),
        ('"10","20"\n1,2', [[10, 20], [1, 2]], [[1, 2]]),
        ("0\n0.1428571428571428", [[0], [0.1428571428571428]], [[0.1428571428571428]]),
        ("year,2019,2024\nsales,7,3", [[2019, 2024], [7, 3]], [[7, 3]]),
    ],
)
def test_a_doubtful_first_line_has_to_be_settled(text, as_row, as_header):
    with pytest.raises(ValueError, match=r"could be a header .* --header m\.csv .* --no-header m\.csv"):
        read_values(saved("csv", text))
    assert [read_values("m.csv", has_header=x).tolist() for x in (False, True)] == [as_row, as_header]


@pytest.mark.parametrize("names", ["sample,x", "x", "t,x\n,mm", ",Group\nt,x"])
def test_a_doubtful_first_column_has_to_be_settled(names):
    with pytest.raises(ValueError, match=r"could label the rows .* --index m\.csv .* --no-index m\.csv"):
        read_values(saved("csv", f"{names}\n1,0.5\n2,1.5"))
    assert [read_values("m.csv", has_index=x).tolist() for x in (False, True)] == [[[1, 0.5], [2, 1.5]], [[0.5], [1.5]]]


def test_an_index_of_two_levels():
    assert read_values(saved("csv", ",,x,y\n0,0,1,-2.5\n0,1,0.03,4"), has_index=True).tolist() == MATRIX


@pytest.mark.parametrize("header", ["10,50", "1st,2nd", "x,y"])
def test_a_stated_header_is_one_line(header):
    assert read_values(saved("csv", f"{header}\n1,-2.5\n0.03,4"), has_header=True).tolist() == MATRIX


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"{2**53},{2**70},{2**53 + 1}.0,5e-324,0e-999,-Inf,nan",
            [[2.0**53, 2.0**70, 2.0**53, 5e-324, 0, -np.inf, np.nan]],
        ),
        ("0.1-100 -0.25+101 1/3", [[1e-101, -2.5e100, 1 / 3]]),
        ("[1 2 -3j]", [[1, 2, -3j]]),
        ("x,y\n1/2,1/4\n1/8,1", [[0.5, 0.25], [0.125, 1]]),
        ("i,j\n0,-I\nI,0", [[0, -1j], [1j, 0]]),
        ("1,2,3\n4,5,6", [[1, 2, 3], [4, 5, 6]]),
        ("0.0,1,2\n3,4,0.5", [[0, 1, 2], [3, 4, 0.5]]),
        ("x,y\n0,1\n5,0", [[0, 1], [5, 0]]),
        ("row,col\n40,1\n85,0", [[40, 1], [85, 0]]),
        ("sep=;\nx\n12,5\n3", [[12.5], [3]]),
        ("nan,nan", [[np.nan, np.nan]]),
        ("1,5\n2,25", [[1, 5], [2, 25]]),
        ("1,234;5,678", [[1.234, 5.678]]),
        ("1,234\t5\n0,125\t6", [[1.234, 5], [0.125, 6]]),
        ('"1,234.5",0.25', [[1234.5, 0.25]]),
        ("1.234.567,5;-1\N{NO-BREAK SPACE}234", [[1234567.5, -1234]]),
        ("nan,inf\n1,2", [[np.nan, np.inf], [1, 2]]),
        ("1,2\n(1+-2j),-3i\n1e+2j,1e+2+1e-2i", [[1, 2], [1 - 2j, -3j], [100j, 100 + 0.01j]]),
    ],
)
def test_values_at_the_edges(text, expected):
    np.testing.assert_array_equal(read_values(saved("csv", text)), expected)


@pytest.mark.parametrize(
    ("ending", "text", "cause"),
    [
        ("csv", '1.5,2\n3,"4,5"', "line 1 has '1.5' and line 2 has '4,5'. Use one decimal mark"),
        ("tsv", "2,500\t1,234.5", "one decimal mark"),
        ("tsv", "1\t12,34.5", "'12,34.5'.* thousands separator"),
        ("tsv", "12\t1,234\n2,500\t7", "line 2 has '2,500', which could be thousands"),
        ("csv", "12;1.234", "'1.234', which could be thousands"),
        ("txt", "1,2\n3,4", "commas could be decimal or separate"),
        ("csv", "Wert\n12,5\n3,25", "commas could be decimal or separate"),
        ("csv", ",x,y\nw,,\nv,1,2", "the row 'w' has only empty cells"),
        ("csv", "2024 results\n1.5,2.5", "line 1 .* Start a title with #"),
        ("csv", "1,000\n2,500", "'000'.* leading zero"),
        ("csv", "1_000", "thousands separator"),
        ("txt", "1\N{NO-BREAK SPACE}2", "thousands separator"),
        ("csv", "$1.50,2\n$2.50,4", r"line 1 has '\$1.50'"),
        ("csv", "5%,2%\n1,4", "line 1 has '5%'.* --header"),
        ("csv", "(5),2", r"has '\(5\)'"),
        ("tsv", "(1,234.5)\t2", "is not a number"),
        ("csv", "1,2\ni,4", "line 2 has 'i'"),
        ("csv", "1/0,2", "divides by zero"),
        ("csv", "day,x\n12/30,2\n12/31,4", "could label the rows"),
        ("csv", "bin,x\n50.5-100,2\n100.5-200,4", "has '50.5-100'"),
        ("txt", str(np.ones((2, 2, 2))), "line 1 is printed from a wrapped row or a stack"),
        ("csv", "1/2/2026,2", "is not a number"),
        ("csv", f"1,0.{'3' * 70}x+00", r"'0.333333\.\.\.333x\+00'"),
        ("txt", "[[1 2\n 3 4]\n [5 6\n 7 8]]", "line 1 is printed from a wrapped row"),
        ("csv", "x,2\n3,4", "line 1 has 'x'"),
        ("csv", "1,2\nx,4", "line 2 has 'x'"),
        ("csv", "NA,NA\n3,4", "line 1 has 'NA'"),
        ("csv", "NA,1\nNA,4", "line 1 has 'NA'"),
        ("csv", "#DIV/0!,2\n#N/A,4", "line 1 has '#DIV/0!'"),
        ("csv", "1,2\n#N/A,4", "line 2 has '#N/A'"),
        ("csv", "1,2\n3,4\nThe end", "line 3 is a row of 1"),
        ("csv", "# note\n1,2\n\n3,4,5", "line 4 is a row of 3, but line 2 is a row of 2"),
        ("csv", "1,2\n3\n4", "line 2 is a row of 1, but"),
        ("csv", "3\n1,2\n4,5", "line 2 is a row of 2, but"),
        ("csv", "a,1\nb,2,3", "line 2 is a row of 2, but"),
        ("txt", "1 2\n3", "line 2 is a row of 1, but"),
        ("csv", "1,,3", "line 1 has an empty cell"),
        ("csv", ",2.5\n3,4", "line 1 has an empty cell"),
        ("csv", "1,\n3,4", "line 2 is a row of 2, but"),
        ("csv", "1,2\n3,", "line 2 has an empty cell"),
        ("csv", "x,y\n1,\n3,", "line 2 has an empty cell under a name"),
        ("csv", "x,y\n,1\n,3", "line 2 has an empty cell under a name"),
        ("tsv", "1\t2\n\t\n3\t4", "line 2 is empty, between rows"),
        ("txt", "1\t\t3\n4\t\t6", "line 1 has an empty cell"),
        ("txt", "1 2\t\t3\n4 5\t\t6", "line 1 has an empty cell"),
        ("csv", "1\n\n3", "line 2 is empty, between rows"),
        ("csv", f"1,-{2**53 + 1}", "float64 would round"),
        ("csv", "inf,1e999", "'1e999', which is outside float64's range"),
        ("csv", "1e-999j", "outside float64's range"),
        ("csv", "# only this\n\n", "holds no row of numbers"),
        ("csv", "x,y\n", "holds no row of numbers"),
        ("txt", "# name: A\n# type: sparse matrix\n# nnz: 1\n1 1 2.5\n", "Octave's own text format"),
        ("txt", "# name: A\n# type: matrix\n1 2\n\n# name: B\n# type: matrix\n3 4\n", "Octave's own text format"),
        ("txt", "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2.5\n", r"End its name in \.mtx"),
    ],
)
def test_text_is_never_misread(ending, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_values(saved(ending, text))


def test_the_memory_limit_comes_before_the_values():
    assert read_values(saved("csv", "x,y,z\n1,2,3\n4,5,6\n"), 48).shape == (2, 3)
    with pytest.raises(ValueError, match=r"2 x 3 .* Raise --memory-limit"):
        read_values(saved("csv", "1,2,3\n4,5,x"), 47)
    with pytest.raises(ValueError, match="Raise --memory-limit"):  # the damaged end is never reached
        read_values(saved("csv.gz", gzip.compress(b"1,2\n" * 10**6)[:-20]), 1000)


@pytest.mark.parametrize("ending", ["csv", "tsv", "txt", "mtx"])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(6, 2), (12,)])
def test_what_is_written_reads_back_exactly(ending, dtype, shape):
    values = np.array([0, 1, -0.0, np.nan, -np.inf, 0.1, 1 / 3, 2.0**53 + 2, 5e-324, 1e22, 1e-40, 1234]).astype(dtype)
    if np.iscomplexobj(values):
        values.imag = values.real[::-1]
    with (path := Path(f"c.{ending}")).open("wb") as file:
        write_array(file, path, values.reshape(shape))
    wide_type = complex if np.iscomplexobj(values) else float
    expected = values.astype(wide_type).reshape(shape[0], -1)
    assert repr(read_values(str(path)).tolist()) == repr(expected.tolist())
    delimiter = "," if ending == "csv" else None
    peer = scipy.io.mmread(path) if ending == "mtx" else np.loadtxt(path, wide_type, delimiter=delimiter, ndmin=2)
    np.testing.assert_array_equal(peer, expected, strict=True)


@pytest.mark.parametrize("ending", ["csv", "mtx"])
@jax.enable_x64(True)
def test_complex_digits_read_back(ending):
    x = wide.asarray([["0.1-0.3j", "7"], [f"0.{'142857' * 6}j", "-1e-30+2j"]], words=3)
    with (path := Path(f"c.{ending}")).open("wb") as file:
        write_array(file, path, Bounded(x), 40)
    np.testing.assert_array_equal(wide.asarray(read_values(str(path), keeps_digits=True), words=3).words, x.words)


@slow
def test_the_commands_say_what_they_skipped(capsys):
    Path("a.csv").write_text("0,1\n2,0\n0,4\n")
    Path("b.csv").write_text("0\n8\n")
    files = ["a.csv", "b.csv", "--header", "a.csv", "--no-header", "b.csv"]
    assert main(["matmul", *files, "-o", "c.csv"]) == 0
    assert "Skipped in a.csv: line 1 ('0,1')." in capsys.readouterr().out
    assert Path("c.csv").read_text() == "0.0\n32.0\n"
    assert main(["solve", *files, "-o", "x.mtx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["notes"] == ["Skipped in a.csv: line 1 ('0,1')."]
    assert scipy.io.mmread("x.mtx").tolist() == [[0], [2]]
    np.save("stack.npy", np.ones((2, 2, 2)))
    assert main(["matmul", "stack.npy", "stack.npy", "-o", "c.csv"]) == 2
    assert "text cannot hold the shape (2, 2, 2)" in capsys.readouterr().err


@needs_data
def test_the_samples_of_text():
    others = {
        "numbered_two_columns.csv": [[1, 0.5], [1, 1.5], [1, 2.5], [1, 3.5]],
        "numbered_one_column.csv": [[11], [13], [15], [17]],
        "complex.txt": [[1.5 - 2j, 1j], [3, -4 + 0.25j]],
    }
    for path in (SHARED_DATA / "text").iterdir():
        if path.name.startswith(("octave_sparse", "numbered_integers")):
            with pytest.raises(ValueError, match=r"Octave's own|--no-header"):
                read_values(str(path))
        else:
            expected = others.get(path.name, [[1.5, -2, 3.25], [4, 5.5, -6], [7.75, 8, 9.5]])
            assert read_values(str(path)).tolist() == expected
