"""The search over containers and types."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case

from mixpert import accuracy
from mixpert.accuracy import containers

SHAPE = (8, 2, 7, 2)


def search(examples, **options):
    subject = containers.of_any_operands(**options)
    [finding] = accuracy.search(
        subject, np.float64, examples=examples, shapes=[SHAPE], strategies=[containers.mixed_types]
    )
    return finding


def test_every_container_and_type_is_passed_with_the_values_as_drawn():
    kinds, rng = set(), np.random.default_rng(0)
    for name in ("int16", "int32", "int64", "bfloat16", "float32", "float64"):
        for x in rng.standard_normal((20, 3, 3)):
            drawn = containers._rounded_to(x, name)
            passed, _ = containers.as_passed(drawn, x)
            np.testing.assert_array_equal(np.asarray(passed).astype(float), drawn)
            kinds.add((passed.dtype.name, isinstance(passed, jax.Array)) if hasattr(passed, "dtype") else type(passed))
    assert len(kinds) == 6 + 4 + 2  # NumPy's types, JAX's, lists and tuples


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, exhaustive_case({"tol": 0}), exhaustive_case({"scheme": "residues"})], ids=str)
def test_no_container_or_type_breaks_the_promise(options):
    finding = search(200, **options)
    assert finding.violation is None
    assert finding.examples >= 200


@pytest.mark.slow
def test_the_search_finds_a_product_that_rounds_its_operands_first(monkeypatch):
    monkeypatch.setattr("mixpert._api.prepare.taken_in", lambda *x: [jnp.asarray(np.array(y, "f4")) for y in x])
    with np.errstate(all="ignore"):
        assert search(2000, tol=0).violation.replay() > 1
