import jax
import numpy as np
import pytest
from reference import normwise_error, random

import mixpert
from mixpert import Limbs, Residues


@pytest.mark.parametrize("scheme", ["limbs", "residues"])
def test_the_chosen_configuration_keeps_its_bound(scheme):
    a, b = random(0, (5, 40)), random(1, (40, 6))
    config = mixpert.normwise_config(1e-3, 40, scheme)
    bound = mixpert.normwise_bound(config, 40)
    assert normwise_error(mixpert.matmul(a, b, config=config), a, b) <= bound <= 1e-3


def test_one_residue_fewer_would_miss_the_bound():
    config = mixpert.normwise_config(1e-20, 4096)
    assert mixpert.normwise_bound(config, 4096) <= 1e-20 < mixpert.normwise_bound(Residues(config.count - 1), 4096)


@pytest.mark.parametrize(
    ("largest", "expected"),
    [((126, 126), Limbs(1)), ((127, 3), Limbs(2, 1)), ((255, 255), Residues(3)), ((32511, 32511), Limbs(2))],
)
def test_integers_at_the_limit_multiply_exactly(largest, expected):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-x, x + 1, (6, 64)) for x in largest)
    a[0], b[0], a[1], b[1] = largest[0], largest[1], -largest[0], largest[1]
    assert mixpert.exact_config(*largest, 64) == expected
    with jax.enable_x64(True):
        np.testing.assert_array_equal(mixpert.matmul(1.0 * a, 1.0 * b.T, config=expected), a @ b.T)


def test_what_cannot_be_had_is_refused():
    with pytest.raises(ValueError, match="larger bound"):
        mixpert.normwise_config(1e-60, 64)
    with pytest.raises(ValueError, match="cannot hold a sum"):
        mixpert.normwise_bound(Residues(1), 4096)
    with pytest.raises(ValueError, match="scheme='fast'"):
        mixpert.exact_config(1, 1, 8, "fast")
