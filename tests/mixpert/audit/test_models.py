"""Other people's programs, and those that call mixpert."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import mixpert
from mixpert.apps import linalg

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).standard_normal((2, 4, 8)).astype(np.float32)


def test_an_equinox_model_in_float16_shows_its_overflow():
    equinox = pytest.importorskip("equinox")
    model = equinox.nn.MLP(8, 3, 16, 1, key=jax.random.key(0), dtype=jnp.float16)

    def size(model, x):
        y = model(x)
        return jnp.sqrt((y * y).sum())

    report = mixpert.audit(size, model, jnp.float16(X[0, 0] * 5000))
    assert [(x.kind, x.text) for x in report.events] == [("overflow", "return jnp.sqrt((y * y).sum())")]
    assert report.lines[0].text == report.events[0].text
    assert 2 < report.lines[1].error ** -1 < 1e5


def test_random_draws_are_the_same_in_the_reference():
    assert mixpert.audit(lambda key, x: jax.random.normal(key, x.shape) * x, jax.random.key(0), X).digits > 6.5


def test_a_sharded_program_is_blamed_by_line():
    def f(x):
        y = 1 + x  # guilty
        return jax.lax.psum(jnp.log(y), "i")

    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    report = mixpert.audit(jax.shard_map(f, mesh=mesh, in_specs=PartitionSpec("i"), out_specs=PartitionSpec()), X / 1e4)
    assert report.lines[0].text.endswith("guilty")
    assert report.lines[0].error == pytest.approx(report.error, rel=0.01)
    assert report.events == []


def test_mixperts_own_solver_and_product_keep_their_digits():
    def f(a, b):
        return linalg.solve(a, b).value, mixpert.matmul(a, a, tol=0)

    report = mixpert.audit(f, 1 / np.float32(1 + np.arange(5) + np.arange(5)[:, None]), np.ones(5, np.float32))
    assert report.digits > 6
    assert report.attainable < 4
    assert report.lines[0].error < 1e-6
    assert report.events == []


def test_the_remedy_passes_its_own_audit(x64):
    f = mixpert.widen(lambda x: jnp.log(1 + x))
    assert mixpert.audit(lambda x: f(x).astype(float), 1e-12).digits > 15.5
    with pytest.raises(TypeError, match="a result is a wide number"):
        mixpert.audit(f, 1e-12)
