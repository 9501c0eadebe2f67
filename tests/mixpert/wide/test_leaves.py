"""Float arithmetic on the words of a wide number is refused, and moving them about is not."""

import copy
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import slow
from jax import lax
from jax.experimental.ode import odeint
from jax.flatten_util import ravel_pytree
from jax.sharding import AxisType, PartitionSpec

from mixpert import DoubleWord, wide

pytestmark = pytest.mark.usefixtures("x64")

refused = pytest.raises(TypeError, match=r"mixpert\.widen")
EAGER_AND_COMPILED = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "compiled"])


@pytest.fixture
def x():
    return wide.asarray([["1/3", "2/7"], ["-0.1", "0.1"]])


@EAGER_AND_COMPILED
@pytest.mark.parametrize(
    "step",
    [
        *(lambda w: 3 * w, lambda w: w + 1, lambda w: w * w, lambda w: (w @ w).T, jnp.sum, jnp.exp, jnp.abs),
        *(jax.nn.relu, lambda w: jnp.where(w > 0, w, 0), lambda w: w.astype("float32").astype(float)),
        *(jnp.ones_like, lambda w: w.at[0].set(1.0), lambda w: jnp.pad(w, 1, constant_values=0.5)),
    ],
)
def test_arithmetic_is_refused(run, step, x):
    with refused:
        run(lambda x: jax.tree.map(step, x))(x)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("size", [1 / 7, 1e-20])
def test_a_sum_of_two_trees_is_refused(run, size, x):
    with refused:
        run(lambda x, y: jax.tree.map(operator.add, x, y))(x, x.T * size)


@EAGER_AND_COMPILED
@pytest.mark.parametrize(
    "move",
    [
        lambda w: w.T[::-1],
        lambda w: -2 * w,
        lambda w: w / 4,
        lambda w: jnp.pad(jnp.stack([w, w]), 1),
        lambda w: jnp.where(np.eye(2, dtype=bool), w, 0),
        lambda w: w.at[0].set(w[1]),
        lambda w: jnp.roll(w, 1)[np.array([1, 1, 0])],
        lambda w: w.astype(complex),
        jnp.zeros_like,
        jnp.tril,
        jnp.diagonal,
        lambda w: jnp.ldexp(w, 3),
        lambda w: jnp.where(False, jnp.nan, w),
        lax.stop_gradient,
    ],
)
def test_moves_keep_every_digit(run, move, x):
    found = run(lambda x: jax.tree.map(move, x))(x)
    np.testing.assert_array_equal(found.words, [move(word) for word in x.words], strict=True)


@EAGER_AND_COMPILED
def test_a_scan_by_halves_and_a_choice_between_two_trees(run, x):
    def chosen(x):
        return jax.tree.map(lambda a, b: jnp.where(x.high > 0, a, b), x, wide.asarray("1/9"))

    sums = run(lambda x: lax.associative_scan(operator.add, x.reshape(4)))(x)
    assert abs(sums - wide.cumulative_sum(x.reshape(4))).max() < 1e-31
    assert (run(chosen)(x) == wide.where(x > 0, x, "1/9")).all()


def test_other_uses_of_a_pytree(x):
    flat, unravel = ravel_pytree(x)
    copies = jax.device_put(jax.device_get(x)), unravel(flat), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)
    assert all((own == x).all() for own in copies)
    assert jax.tree.map(jnp.shape, x).high == (2, 2)
    assert jax.eval_shape(lambda x: x * 3, x).shape == (2, 2)


@EAGER_AND_COMPILED
def test_words_made_on_purpose(run, x):
    def made(a):
        return lax.cond(a[0, 0] > 0, lambda y: y, lambda y: -y, DoubleWord(a * 3, a * 1e-20))

    assert (run(made)(x.high) == wide.asarray(x.high * 3) + x.high * 1e-20).all()


def test_odeint_is_refused(x):
    with refused:
        odeint(lambda y, _: -y, x, jnp.array([0.0, 1]))


@slow
def test_diffrax_is_refused(x):
    diffrax = pytest.importorskip("diffrax", exc_type=ImportError)
    with pytest.raises((TypeError, ValueError), match=r"mixpert\.widen"):
        diffrax.diffeqsolve(diffrax.ODETerm(lambda t, y, _: -y), diffrax.Heun(), 0, 1, 0.1, x)


@EAGER_AND_COMPILED
def test_optax_is_refused(run, x):
    optax = pytest.importorskip("optax")
    with refused:
        run(optax.apply_updates)(x, x / 7)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("collective", [lax.psum, lax.pmean, lax.pmax, lax.pmin])
@pytest.mark.parametrize("on_devices", [False, True])
def test_a_collective_is_refused(run, collective, on_devices, x):
    mesh = jax.make_mesh((2,), ("i",), (AxisType.Auto,), devices=jax.devices()[:2])

    def body(x):
        return collective(x, "i")

    sharded = jax.shard_map(body, mesh=mesh, in_specs=PartitionSpec("i"), out_specs=PartitionSpec())
    with refused:
        run(sharded if on_devices else jax.vmap(body, axis_name="i"))(x)
