"""What `emulate` leaves native, by choice or not, and what it says of that."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_coarse, coarse, count_products
from reference import random

import mixpert

X = random(0, (8, 8))


def warned(fn, *calls):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in calls:
            jax.make_jaxpr(fn)(x)
    return [str(x.message) for x in caught if x.category is mixpert.UnreachedWarning]


def test_it_warns_once_when_it_moves_nothing():
    narrow = X.astype(jnp.bfloat16)
    [message] = warned(mixpert.emulate(lambda x: x @ x), X, narrow, narrow[:4, :4], X.astype(np.float16))
    assert message.startswith("emulate moved no product:\n  dot at test_emulate_reach.py:")
    assert "16 bits" in message
    [message] = warned(mixpert.emulate(jnp.sin), X)
    assert "the function has none" in message


def test_it_warns_when_most_work_is_out_of_reach():
    [message] = warned(mixpert.emulate(lambda x: jnp.linalg.eigh(x)[1] @ x), X)
    assert "left 81.8% of the known work native:\n  eigh/eigh at" in message


def test_a_small_part_and_the_callers_own_choices_are_no_cause_to_warn():
    assert not warned(mixpert.emulate(lambda x: jnp.linalg.cholesky(x @ x)), X)
    assert not warned(mixpert.emulate(lambda x: x @ x, where=lambda site: False), X)
    assert not warned(mixpert.emulate(lambda x: mixpert.matmul(x, x)), X)


@jax.jit
def layer(x):
    return x @ x


def test_where_keeps_chosen_sites_native():
    def fn(x):
        return layer(x), layer(x + 1)

    emulated = coarse(fn, where=lambda site: site.name == "layer#2/dot")
    first, second = emulated(X)
    np.testing.assert_array_equal(first, layer(X))
    assert_coarse(second, layer(X + 1))
    assert [site.native_because for site in mixpert.sites(emulated, X)] == ["emulate keeps it native", None]
    assert count_products(jax.grad(coarse(lambda x: (x @ x).sum(), where=lambda site: False)), X)[1] == 0
    with pytest.raises(TypeError, match="function of a Site"):
        mixpert.emulate(fn, where="dot")


def test_an_error_names_its_site():
    def mixed(x):
        return layer(x), jax.lax.scan(lambda y, _: (layer(y), None), x.astype(np.float32), length=2)

    with (
        jax.enable_x64(True),
        pytest.raises(ValueError, match=r"^scan/layer/dot at test_emulate_reach.py:\d+: tol=1e-10"),
    ):
        jax.make_jaxpr(mixpert.emulate(mixed, tol=1e-10))(X.astype(np.float64))
    with pytest.raises(ValueError, match=r"^dot at .*cannot hold a sum"):
        jax.make_jaxpr(mixpert.emulate(lambda x: x @ x, config=mixpert.Residues(1)))(np.ones((4096, 4096), np.float32))
