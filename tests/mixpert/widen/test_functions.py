"""JAX's own functions under `widen`."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import slow
from digits import assert_right, each, exact
from jax import lax
from jax.scipy import special, stats

from mixpert import MultiWord, widen

A = np.random.default_rng(0).uniform(0.1, 0.9, (3, 3))
PLACES = np.array([2, 0, 2])

OF_A_MATRIX = """
    abs acos all angle any argmax argmin argsort asin asinh atan atanh atleast_3d average cbrt ceil conj copy corrcoef
    cos cosh count_nonzero cov cumprod cumsum deg2rad diag diagflat diagonal diff ediff1d exp exp2 expm1 fabs flip
    fliplr flipud floor frexp gradient imag iscomplex isfinite isinf isnan isneginf isposinf isreal log log10 log1p log2
    logical_not matrix_transpose max mean median min modf nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax
    nanmean nanmedian nanmin nanprod nanstd nansum nanvar negative ones_like positive prod ptp rad2deg ravel real
    reciprocal rint rot90 round sign signbit sin sinc sinh sort sort_complex sqrt square squeeze std sum tan tanh trace
    transpose trapezoid tril triu trunc unstack unwrap var zeros_like
"""
OF_TWO_VECTORS = """
    add allclose append array_equal atan2 convolve copysign correlate cross divide divmod dot equal float_power
    floor_divide fmax fmin fmod greater greater_equal heaviside hypot inner isclose isin kron less less_equal linspace
    logaddexp logaddexp2 logical_and logspace geomspace matmul maximum meshgrid minimum multiply not_equal outer polyadd
    polydiv polymul polysub polyval pow remainder subtract vdot vecdot
"""
OF_A_LIST = "block column_stack concat dstack hstack lexsort stack vstack"
ARGUMENTS = {
    **dict.fromkeys(OF_A_MATRIX.split(), lambda a: (a,)),
    **dict.fromkeys(OF_TWO_VECTORS.split(), lambda a: (a[0], a[1])),
    **dict.fromkeys(OF_A_LIST.split(), lambda a: ([a[0], a[1]],)),
    **dict.fromkeys(["vander", "polyder", "polyint", "histogram"], lambda a: (a[0],)),
    **dict.fromkeys(["roll", "repeat", "tile", "pad", "partition", "argpartition", "ldexp"], lambda a: (a, 2)),
    **dict.fromkeys(["quantile", "percentile", "nanquantile", "full_like"], lambda a: (a, 0.3)),
    **dict.fromkeys(["searchsorted", "digitize"], lambda a: (jnp.sort(a[0]), jnp.sort(a[1]))),
    **dict.fromkeys(["tensordot", "matvec", "vecmat"], lambda a: (a, a.T)),
    "acosh": lambda a: (a + 1,),
    "piecewise": lambda a: (a, [a < 0.5], [jnp.exp, 0.1]),
    "delete": lambda a: (a[0], 1),
    "insert": lambda a: (a[0], 1, a[1]),
    "reshape": lambda a: (a, -1),
    "split": lambda a: (a, 3),
    "clip": lambda a: (a, 0.3, 0.7),
    "einsum": lambda a: ("ij,jk,k->i", a, a, a[0]),
    "interp": lambda a: (a[0], jnp.sort(a[1]), a[2]),
    "select": lambda a: ([a < 0.3, a < 0.6], [a, -a]),
    "take": lambda a: (a, PLACES),
    "take_along_axis": lambda a: (a, PLACES[None], 1),
    "where": lambda a: (a < 0.5, a, 0.1),
}


def called(name, a):
    return getattr(jnp, name)(*ARGUMENTS[name](a / 1.1))


def leaves(tree):
    return jax.tree.leaves(tree, lambda x: isinstance(x, MultiWord))


@slow
@pytest.mark.parametrize("part", range(10))
def test_each_is_jaxs_function_and_keeps_its_second_word(part):
    def function(a):
        return {name: called(name, a) for name in list(ARGUMENTS)[part::10]}

    plain, two, three = jax.jit(function)(A), widen(function)(A), widen(function, 3)(A)
    for name in plain:
        for rough, found, finer in zip(*(leaves(x[name]) for x in (plain, two, three)), strict=True):
            assert found.shape == rough.shape, name
            assert np.max(abs(exact(found) - exact(rough))) < 1e-12, name
            assert np.max(abs(exact(found) - exact(finer))) < 1e-28, name


def normal_cdf(x):
    return mpmath.erfc(-x / mpmath.sqrt(2)) / 2


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


SPECIAL = {
    "sigmoid": (jax.nn.sigmoid, logistic),
    "softplus": (jax.nn.softplus, lambda x: mpmath.log1p(mpmath.exp(x))),
    "gelu": (functools.partial(jax.nn.gelu, approximate=False), lambda x: x * normal_cdf(x)),
    "gelu by tanh": (
        jax.nn.gelu,
        lambda x: x * logistic(2 * mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)),
    ),
    "logit": (special.logit, lambda x: mpmath.log(x / (1 - x))),
    "entr": (special.entr, lambda x: -x * mpmath.log(x)),
    "erfinv": (special.erfinv, mpmath.erfinv),
    "gamma": (lambda x: special.gamma(-5 * x), lambda x: mpmath.gamma(-5 * x)),
    "polygamma": (lambda x: special.polygamma(2, x), lambda x: mpmath.psi(2, x)),
    "zeta": (lambda x: special.zeta(2.5, x), lambda x: mpmath.zeta(2.5, x)),
    "ndtr": (lambda x: special.ndtr(-3 * x), lambda x: normal_cdf(-3 * x)),
    "log_ndtr": (lambda x: special.log_ndtr(5 - 40 * x), lambda x: mpmath.log(normal_cdf(5 - 40 * x))),
    "normal density": (lambda x: stats.norm.logpdf(x, 0.1, 3), lambda x: mpmath.log(mpmath.npdf(x, "0.1", 3))),
    "sinc": (lambda x: jnp.sinc(x / 4), lambda x: mpmath.sincpi(x / 4)),
    "rsqrt": (lax.rsqrt, lambda x: x**-0.5),
    "log10": (jnp.log10, mpmath.log10),
    "exp2": (jnp.exp2, lambda x: 2**x),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x not in ("gelu", "sinc"))) for x in SPECIAL])
def test_functions_that_jax_builds_from_constants(name):
    """JAX takes the derivative of two of them from a series for floats."""
    ours, reference = SPECIAL[name]
    assert_right(widen(jax.vmap(ours), 3)(A[0]), each(reference, exact(A[0])), 256)
    is_series = name == "zeta" or (name == "sinc" and jax.__version_info__ >= (0, 11))
    with pytest.raises(NotImplementedError, match=name) if is_series else contextlib.nullcontext():
        slopes = widen(jax.vmap(jax.grad(jax.jit(lambda x: jax.jit(ours)(x)))), 3)(A[0])
        assert_right(slopes, each(lambda x: mpmath.diff(reference, x), exact(A[0])), 256)


@pytest.mark.parametrize("words", [1, 2])
def test_one_of_two_results(words):
    assert widen(lambda x: jnp.frexp(x)[0], words)(12.0) == 0.75
    assert widen(lambda x: jnp.frexp(x)[1], words)(12.0) == 4


COMPLEX = "sqrt exp log sin tanh expm1 log1p log10 asin acos atan asinh acosh atanh sign"


@slow
@pytest.mark.parametrize("name", COMPLEX.split())
def test_complex_functions(name):
    z = np.array([0.3 + 0.4j, -2 + 0.1j, 1e-9 - 3j, -1e-20 - 1e-20j, 1e9 + 1e9j])[: 4 + name.startswith(("a", "l"))]
    for found, given in zip(widen(getattr(jnp, name))(z), exact(z), strict=True):
        assert_right(found, getattr(mpmath, name)(given))
