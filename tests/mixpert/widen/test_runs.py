"""A run of elementwise steps is one tape, with the bits that its steps have one by one and through XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import needs_engine, slow
from digits import assert_same_words
from jax import lax

from mixpert import MultiWord, wide, widen

pytestmark = needs_engine

RARE = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 1e-305, -1e-160, 1e-77, 1e77, -1e154, 1.7e308]


def drawn(seed, shape, words=2):
    high, *others = np.random.default_rng(seed).uniform(-2, 2, (words, *shape))
    return MultiWord(high, *(high * x * 2.0 ** (-56 * k) for k, x in enumerate(others, 1)))


def calls_of_the_engine(function, *args):
    return jax.jit(function).lower(*args).as_text().count("custom_call @mixpert")


def through_xla(function, *args):
    """An exported program cannot call the engine."""
    flat, structure = jax.tree.flatten(args)
    exported = jax.export.export(jax.jit(lambda *x: jax.tree.leaves(function(*structure.unflatten(x)))))(*flat)
    assert "custom_call @mixpert" not in exported.mlir_module()
    return exported.call(*flat)


def chain(x, y):
    total = x * y - x
    return total, (total * total + y) * x - (x + y) * (x - y), (x - x) * y


def with_functions(x, y):
    own = wide.exp(x) / (y + 3) - wide.sin(x * y)
    return wide.where(own > y, wide.sqrt(abs(own)), wide.exp(-own) * x), own <= x


@pytest.mark.parametrize("function", [chain, with_functions])
@pytest.mark.parametrize("words", [2, pytest.param(3, marks=slow)])
def test_a_run_has_the_bits_of_its_steps(function, words):
    x, y = (drawn(seed, (3000,), words) for seed in (0, 1))
    rare = [own.ravel() for own in np.meshgrid(RARE, RARE)]
    x, y = (
        own.at[::7].set(np.resize(values, 429)).at[2000:].set(own[2000:])
        for own, values in zip((x, y), rare, strict=True)
    )
    assert calls_of_the_engine(widen(function, words), x, y) == 1
    assert_same_words(widen(function, words)(x, y), function(x, y))
    for place in (1, 7 * 70):
        assert_same_words(widen(function, words)(x[place], y[place]), function(x[place], y[place]))


def test_a_chain_notices_words_that_overlap_and_sums_that_overflow():
    def doubled(x, y):
        for _ in range(800):
            x = x + x
        return x - y

    x = MultiWord(np.array([1e77, 1e60, 1.0, 1]), np.array([0, 1e40, -1, 0.5]))
    assert_same_words(widen(chain)(x, x[::-1]), chain(x, x[::-1]))
    assert_same_words(widen(doubled)(x, x), doubled(x, x))


def stencils(u):
    inner = u[1:-1, ::2]
    return (
        inner[:, 1:] * u[2:, 3::2] - u[:-2, :-2:2] * inner[:1, 1:],
        u - wide.roll(u, 3, 1) * wide.roll(u, (-1, 2), (0, 1)),
        wide.roll(u, 1, 0)[1:] + wide.roll(u[1:], 5, 0),
    )


@slow
@pytest.mark.parametrize("is_complex", [False, True])
def test_slices_and_rotations_are_read_in_place(is_complex):
    u = drawn(0, (40, 50)) + 1j * drawn(1, (40, 50)) if is_complex else drawn(0, (40, 50))
    assert "play_windows" in jax.jit(widen(stencils)).lower(u).as_text()
    assert_same_words(widen(stencils)(u), stencils(u))
    both = wide.stack([u, -u])
    assert_same_words(jax.vmap(widen(stencils))(both), jax.vmap(stencils)(both))


@pytest.mark.parametrize("steps", [1000, 1003])
def test_a_long_loop_on_scalars_takes_each_of_its_turns(steps):
    def looped(x):
        return lax.fori_loop(0, steps, lambda k, own: (own[1] * own[1] - own[0] / 3, own[0]), (x, x))

    assert_same_words(widen(looped)(x := wide.asarray("0.1")), looped(x))
    assert widen(lambda x: lax.fori_loop(0, steps, lambda k, total: total + k * x, 0.0))(1.0) == sum(range(steps))


@slow
def test_xla_gives_the_engines_bits():
    @widen
    def function(u):
        return chain(u, 0.1 * u), u[1:] - wide.roll(u, 1, 1)[:-1], u.max(0), u.argmin(1), u.argmax(), jnp.sum(u[5])

    u = drawn(0, (40, 50)).at[0, : len(RARE)].set(RARE).at[3].set(2.0).at[3, 7].add(1e-25)
    assert calls_of_the_engine(function, u)
    assert_same_words(through_xla(function, u), function(u))
