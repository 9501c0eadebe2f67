import math

import jax
import pytest
from hypothesis import HealthCheck, settings

from mixpert._pipeline import direct

# Seeded, and with no deadline, since the first example at a shape compiles.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("reference", "checks")

jax.config.update("jax_num_cpu_devices", 8)  # for the tests of sharding; the others use the first


@pytest.fixture(autouse=True, scope="module")
def small_shapes_reach_int8(request):
    """Most tests use small shapes to stand for large ones, so only a module marked `direct` has the direct way."""
    if not request.node.get_closest_marker("direct"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(direct, "_reuse", lambda _: math.inf)
            yield
        return
    jax.clear_caches()  # what was compiled for the same shapes without it
    yield
    jax.clear_caches()
