import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from mixpert._engines.backends.catalog import kernel_backend
from mixpert._engines.backends.interface import ONE_PAIR, Recipe
from mixpert._engines.operand import Inputs
from mixpert.pallas_kernels.tiles import PackTiles, Tiles, tile_position


@pytest.mark.parametrize("band", [1, 3, 8])
def test_every_tile_is_visited_once(band):
    positions = np.transpose(tile_position(jnp.arange(2 * 7 * 5, dtype=jnp.int32), 7, 5, band))
    assert sorted(map(tuple, positions.tolist())) == list(itertools.product(range(2), range(7), range(5)))


@pytest.mark.parametrize(
    "make", [lambda: Tiles(96, 64, 64, 4, 3), lambda: Tiles(64, 64, 16, 4, 3), lambda: PackTiles(lines="32")]
)
def test_impossible_settings_are_named(make):
    with pytest.raises(ValueError, match=r"(rows=96|depth=16|lines='32') must be"):
        make()


def test_the_packed_layout_is_as_documented():
    values = np.random.default_rng(0).integers(-60, 60, (2, 150, 5)).astype(np.float32)
    operand = Inputs((values,), "right")
    expected = np.zeros((2, 2, 2, 16, 128), np.int8)
    for (entry, inner, line), value in np.ndenumerate(values):
        expected[:, entry, inner // 128, line, inner % 128] = value, 2 * value

    def encode(values, _offsets):
        return [(values * limb).astype(jnp.int8) for limb in (1, 2)]

    packed = kernel_backend("pallas", None).pack(Recipe(encode, encode, ONE_PAIR, None), operand)
    np.testing.assert_array_equal(packed.planes.data, expected)
