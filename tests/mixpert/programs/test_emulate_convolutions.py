"""Convolutions as products of patches."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import sweep
from jax import lax
from programs import assert_all_emulated, assert_coarse, coarse
from reference import random

import mixpert
from mixpert._jax.convolution import convolve


def random_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, groups = int(rng.integers(0, 4)), int(rng.integers(1, 4))
    by_batch = bool(rng.integers(2))

    def draw(low, high, count=rank):
        return tuple(rng.integers(low, high, count).tolist())

    batch, features, outputs = draw(1, 4, 3)
    lhs_shape = (batch * groups, features, *draw(5, 8)) if by_batch else (batch, features * groups, *draw(5, 8))
    numbers = lax.ConvDimensionNumbers(*(tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)))
    lhs, rhs = (
        rng.integers(-9, 10, shape).astype(np.float32).transpose(np.argsort(spec))
        for shape, spec in zip((lhs_shape, (outputs * groups, features, *draw(1, 4))), numbers, strict=False)
    )
    params = {
        "window_strides": draw(1, 3),
        "padding": tuple(zip(draw(-1, 3), draw(0, 3), strict=True)),
        "lhs_dilation": draw(1, 3),
        "rhs_dilation": draw(1, 3),
        "dimension_numbers": numbers,
        "feature_group_count": 1 if by_batch else groups,
        "batch_group_count": groups if by_batch else 1,
    }
    return lhs, rhs, params


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 16))])
def test_patches_give_the_convolution_exactly(seed):
    """Small integers, multiplied natively, leave only the geometry to get wrong."""
    lhs, rhs, params = random_convolution(seed)
    expected = lax.conv_general_dilated(lhs, rhs, **params)

    def by_patches(lhs, rhs):
        return convolve(
            lhs, rhs, params, jax.typeof(expected), lambda a, b, params: lax.dot_general_p.bind(a, b, **params)
        )

    np.testing.assert_array_equal(jax.jit(by_patches)(lhs, rhs), expected, strict=True)


IMAGES, KERNELS = random(0, (2, 6, 6, 4)), random(1, (3, 3, 4, 4))
conv = functools.partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
CONVOLUTIONS = {
    "strided": lambda x, k: conv(x, k, (2, 1), "SAME"),
    "dilated": lambda x, k: conv(x, k, (1, 1), "VALID", rhs_dilation=(2, 1)),
    "grouped": lambda x, k: conv(x, k[:, :, :2], (1, 1), "SAME", feature_group_count=2),
    "transposed": lambda x, k: lax.conv_transpose(x, k, (2, 2), "SAME"),
    "long": lambda x, k: jnp.convolve(x.ravel(), k.ravel()),
}


def gradient(fn):
    return jax.grad(lambda x, k: jnp.sin(fn(x, k) / 8).sum(), (0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_runs_on_int8(name):
    fn = CONVOLUTIONS[name]
    for emulated in (gradient(coarse(fn)), coarse(gradient(fn))):
        assert_all_emulated(emulated, IMAGES, KERNELS)
    assert_coarse(jax.jit(coarse(fn))(IMAGES, KERNELS), fn(IMAGES, KERNELS))


@pytest.mark.slow
def test_gradients_are_right():
    fn = CONVOLUTIONS["grouped"]
    for emulated in (gradient(coarse(fn)), coarse(gradient(fn))):
        assert_coarse(jax.jit(emulated)(IMAGES, KERNELS), gradient(fn)(IMAGES, KERNELS))


@pytest.mark.slow
@sweep("tol", [0, None])
def test_gradient_of_the_input_is_one_product(tol):
    kernel = np.float32([1e30, 1, -1e30] if tol == 0 else [*[2.0**-24] * 40, 1, *[2.0**-24] * 40])
    fn = jax.grad(lambda x: mixpert.emulate(jnp.convolve, tol=tol)(x, kernel).sum())
    for run in (fn, jax.jit(fn)):
        np.testing.assert_allclose(run(np.ones(90, np.float32)), math.fsum(kernel), rtol=0 if tol == 0 else 2.0**-20)


def test_site_has_the_sizes_of_the_product():
    for fn in (CONVOLUTIONS["grouped"], coarse(CONVOLUTIONS["grouped"])):
        (site,) = mixpert.sites(fn, IMAGES, KERNELS)
        assert (site.name, site.sizes) == ("conv", (2, 72, 18, 2))
