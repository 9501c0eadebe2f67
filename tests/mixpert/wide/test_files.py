"""`wide.save` and `wide.load`."""

import io
import pickle

import jax
import numpy as np
import pytest
from digits import assert_same_words

from mixpert import wide

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "values"


@pytest.mark.parametrize(
    "make",
    [
        lambda: wide.asarray([["1/3", "-0.0"], ["nan", "5e-324"]], words=4),
        lambda: wide.asarray("0.1+0.2j", words=3),
        lambda: wide.asarray(["0.1", "-inf"], dtype="float32"),
        lambda: wide.zeros((0, 3)),
    ],
)
def test_every_bit_comes_back(path, make):
    wide.save(path, x := make())
    assert_same_words(wide.load(str(path)), x)
    with np.load(path) as plain:
        assert plain["version"] == 1
        assert plain["words"].tobytes() == np.stack(x.words).tobytes()


@pytest.mark.parametrize("order", "<>")
def test_version_1_opens(path, order):
    path.write_bytes(archive(version=1, words=np.array([[1, 3], [2**-60, 0]], order + "f8"), note="more"))
    assert (wide.load(path) - np.array([1, 3])).astype(float).tolist() == [2**-60, 0]


def archive(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


WHOLE = archive(version=1, words=np.random.default_rng(0).random((2, 99)))
DAMAGED = {
    "empty": b"",
    "text": b"0.1 0.2\n",
    "cut short": WHOLE[:-30],
    "a changed bit": WHOLE[:900] + bytes([WHOLE[900] ^ 1]) + WHOLE[901:],
    "a pickle": pickle.dumps(Unpickled()),
    "objects": archive(version=1, words=np.array([Unpickled()] * 2)),
    "another archive": archive(a=np.ones(3)),
    "integers": archive(version=1, words=np.ones((2, 3), int)),
    "five words": archive(version=1, words=np.ones((5, 3))),
    "one value": archive(version=1, words=1.0),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_one_line(path, name):
    path.write_bytes(DAMAGED[name])
    with pytest.raises(ValueError, match=r"values' is damaged.*wide\.save") as caught:
        wide.load(path)
    assert "\n" not in str(caught.value)


def test_a_later_version_asks_for_an_upgrade(path):
    path.write_bytes(archive(version=2))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        wide.load(path)


def test_float64_words_need_x64(path):
    wide.save(path, wide.ones(1))
    with jax.enable_x64(False), pytest.raises(TypeError, match="jax_enable_x64"):
        wide.load(path)


def test_a_refused_save_keeps_the_older_file(path):
    wide.save(path, [7])
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: wide.save(path, x))(wide.ones(1))
    assert wide.load(path) == 7
