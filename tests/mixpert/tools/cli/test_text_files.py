import numpy as np
import pytest
from reference import random

from mixpert._tools.cli.files import read_array


def read(tmp_path, ending, text, *limit):
    path = tmp_path / f"m.{ending}"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_array(str(path), *limit)


@pytest.mark.parametrize(("ending", "separator"), [("csv", ","), ("tsv", "\t"), ("TXT", " ")])
@pytest.mark.parametrize("shape", [(3, 4), (1, 4), (4, 1), (1, 1)])
def test_what_numpy_saves_comes_back(tmp_path, ending, separator, shape):
    values = random(0, shape, np.float64)
    np.savetxt(tmp_path / f"m.{ending}", values, delimiter=separator, header="a, b")
    np.testing.assert_array_equal(read_array(str(tmp_path / f"m.{ending}")), values, strict=True)


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("csv", "\N{BYTE ORDER MARK}1,-2.5\r\n0.03,4\r\n"),
        ("csv", "1,-2.5\r.03,4."),
        ("csv", '"1","-2.5"\n\n 3E-2 , +4\n  \n'),
        ("tsv", "1\t-2.5\n0.03\t4\n"),
        ("txt", "   1   -2.5\n0.03\t4\t\n"),
    ],
)
def test_text_as_people_save_it(tmp_path, ending, text):
    assert read(tmp_path, ending, text).tolist() == [[1, -2.5], [0.03, 4]]


def test_values_at_the_edges(tmp_path):
    values = read(tmp_path, "csv", f"{2**53},{2**70},{2**53 + 1}.0,5e-324,0e-999,-Inf,nan")
    np.testing.assert_array_equal(values, [[2.0**53, 2.0**70, 2.0**53, 5e-324, 0, -np.inf, np.nan]])
    assert read(tmp_path, "csv", "0,1,2\n3,4,5").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert read(tmp_path, "csv", "0.0,1,2\n3,4,0.5").tolist() == [[0, 1, 2], [3, 4, 0.5]]


@pytest.mark.parametrize(
    ("ending", "text", "cause"),
    [
        ("csv", "1,5;2,5\n", "line 1 has '5;2'.* decimal point"),
        ("csv", '1,2\n3,"4,5"', "line 2 has '4,5'.* decimal point"),
        ("tsv", "1\t1,234.5", "'1,234.5'.* no thousands separator"),
        ("txt", "1,2\n3,4", "'1,2'.* commas in .csv"),
        ("csv", "1,000\n2,500", "'000', whose leading zero"),
        ("csv", "1_000", "no thousands separator"),
        ("txt", "1\N{NO-BREAK SPACE}234", "special space"),
        ("csv", "x,y\n1,2", "line 1 has 'x'.* Leave out headers"),
        ("csv", "0,1,2\n0.5,2,3", "line 1 .* header of column numbers"),
        ("csv", "1,2\n#N/A,4", "line 2 has '#N/A'"),
        ("csv", "1+2j", "not a real number"),
        ("csv", "# note\n1,2\n\n3,4,5", "line 4 is a row of 3, but the first is a row of 2"),
        ("txt", "1 2\n3", "line 2 is a row of 1, but"),
        ("csv", "1,,3", "line 1 has an empty cell"),
        ("tsv", "1\t2\n\t\n3\t4", "line 2 has an empty cell"),
        ("txt", "1\t\t3\n4\t\t6", "line 1 has an empty cell"),
        ("csv", "1\n\n3", "line 3 follows a blank line"),
        ("csv", f"1,-{2**53 + 1}", "float64 would round"),
        ("csv", "inf,1e999", "'1e999', which is outside float64's range"),
        ("csv", "1e-999", "outside float64's range"),
        ("txt", "1\t2".encode("utf-16"), "not UTF-8"),
        ("csv", "# only this\n\n", "holds no numbers"),
    ],
)
def test_text_is_never_misread(tmp_path, ending, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, ending, text)


def test_the_memory_limit_comes_before_the_values(tmp_path):
    assert read(tmp_path, "csv", "1,2,3\n4,5,6", 48).shape == (2, 3)
    with pytest.raises(ValueError, match=r"is 2 x 3 .* Raise --memory-limit"):
        read(tmp_path, "csv", "1,2,3\n4,5,x", 47)
