"""`mixpert.wide` as a namespace of the array API standard."""

import jax
import numpy as np
import pytest
from checks import slow

from mixpert import MultiWord, wide

pytestmark = pytest.mark.usefixtures("x64")

# Those of version 2024.12, without its extensions.
NAMES = """
    abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh bitwise_and
    bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays broadcast_to
    can_cast ceil clip complex128 complex64 concat conj copysign cos cosh count_nonzero cumulative_prod cumulative_sum
    diff divide e empty empty_like equal exp expand_dims expm1 eye finfo flip float32 float64 floor floor_divide
    from_dlpack full full_like greater greater_equal hypot iinfo imag inf int16 int32 int64 int8 isdtype isfinite isinf
    isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul
    matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan negative newaxis nextafter nonzero
    not_equal ones ones_like permute_dims pi positive pow prod real reciprocal remainder repeat reshape result_type roll
    round searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take take_along_axis tan
    tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8 unique_all unique_counts unique_inverse
    unique_values unstack var vecdot where zeros zeros_like __array_api_version__ __array_namespace_info__
"""


def test_an_array_leads_to_every_name():
    assert wide.ones(1).__array_namespace__() is wide
    assert not [name for name in NAMES.split() if not hasattr(wide, name)]


@pytest.fixture
def x():
    """Its first words do not order it."""
    return MultiWord(np.array([[1.0, -3, 1], [2, 0, 1]]), np.array([[1.0, 2, -3], [0, 0, 1]]) * 2.0**-60)


QUICK = {
    "diag": lambda xp, x: xp.diag(x[0]),
    "trace": lambda xp, x: xp.trace(x),
    "outer": lambda xp, x: xp.outer(x[0], x[1]),
    "kron": lambda xp, x: xp.kron(x, x),
    "polyval": lambda xp, x: xp.polyval(x[0], x[1]),
    "diff": lambda xp, x: xp.diff(x, axis=1, prepend=x[:, 2:]),
    "clip": lambda xp, x: xp.clip(x, 0, 1),
    "var": lambda xp, x: xp.var(x, axis=1, ddof=1),
}
SLOW = {
    "moves": lambda xp, x: xp.roll(xp.tile(xp.flip(xp.repeat(x, 2, axis=0)), 2), 1),
    "axes": lambda xp, x: xp.squeeze(xp.moveaxis(xp.broadcast_to(xp.expand_dims(x, axis=0), (1, 2, 2, 3)), 0, 2), 2),
    "take": lambda xp, x: xp.take_along_axis(xp.take(x, np.array([2, 0]), axis=1), np.array([[1, 0]]), axis=0),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[0], x[1])),
    "cumulative_prod": lambda xp, x: xp.cumulative_prod(x, axis=1),
    "tensordot": lambda xp, x: xp.tensordot(x, x, axes=2),
    "operators": lambda xp, x: xp.subtract(xp.multiply(xp.square(x), xp.add(x, 1)), xp.divide(x, 3)),
    "floor_divide": lambda xp, x: xp.floor_divide(x, 1),
    "searchsorted": lambda xp, x: xp.searchsorted(xp.sort(x[0]), x[1]),
    "nonzero": lambda xp, x: xp.nonzero(x - 1)[1],
    "count_nonzero": lambda xp, x: xp.count_nonzero(x, axis=1),
    "comparisons": lambda xp, x: xp.less(x, 1) + 2 * xp.greater_equal(x, x[0, 0]) + 4 * xp.not_equal(x, 1),
    "unique_values": lambda xp, x: xp.sort(xp.unique_counts(x).values),
    "unique_inverse": lambda xp, x: xp.unique_inverse(x).inverse_indices,
    "full_like": lambda xp, x: xp.full_like(x, x[0, 2]),
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=slow) for name in SLOW)])
def test_it_is_numpys_function_on_fractions(name, x):
    function = (QUICK | SLOW)[name]
    found, expected = function(wide, x), np.asarray(function(np, x.to_fractions()))
    assert found.shape == expected.shape
    if isinstance(found, MultiWord):
        assert np.all(abs(found.to_fractions() - expected) <= 2**-102 * np.max(abs(expected)))
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_all_the_values_of_a_repeated_index_are_added(x):
    places, expected = np.array([2, 0, 2]), x.to_fractions()
    np.add.at(expected, (1, places), x[0].to_fractions())
    assert (x.at[1, places].add(x[0]).to_fractions() == expected).all()
    assert (jax.jit(lambda x, places: x.at[1, places].add(x[0]))(x, places).to_fractions() == expected).all()
    assert (x.at[:, 1:].add(1).at[x > 1].add(0).to_fractions() == x.to_fractions() + np.array([0, 1, 1])).all()


def test_types(x):
    assert (wide.finfo(x).bits, wide.finfo(x).eps) == (128, 2.0**-105)
    assert wide.result_type(x, wide.complex64) == np.complex128
    assert wide.nextafter(wide.ones(()), 2) - 1 == wide.finfo(x).eps
    assert (wide.astype(x, x.dtype) == x).all()
    np.testing.assert_array_equal(wide.astype(x, wide.int32), np.int32([[1, -2, 0], [2, 0, 1]]), strict=True)


def test_a_value_that_is_filled_in_counts_once(x):
    assert wide.take(x, np.array([7]), fill_value=1.0) == 1
    assert wide.concat([x[0], ["0.5"]])[3] == 0.5
