import gc
import os
from pathlib import Path

# Workers, the processes that tests start, and later runs all share what has been compiled. JAX reads these on import.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import jax
import pytest
from hypothesis import HealthCheck, settings

from mixpert._engines.cpu import library
from mixpert._pipeline import direct

# The tests need the compiled engine, and run it as the default on any processor. Those of `xla` name that.
os.environ.setdefault(library.KERNEL_VARIABLE, library.loaded().kernel())

# Seeded, and with no deadline, since the first example at a shape compiles.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("reference", "checks")

gc.set_threshold(100_000, 20, 20)  # tracing makes objects by the million, and few of them are garbage

jax.config.update("jax_num_cpu_devices", 8)  # for the tests of sharding; the others use the first

# From jax 0.12, the second has no effect.
UNOPTIMIZED = "--xla_backend_optimization_level=0 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"


def pytest_addoption(parser):
    parser.addoption("--unoptimized", action="store_true", help="compile up to three times as fast, to slower code")


def pytest_configure(config):
    if config.getoption("unoptimized") and UNOPTIMIZED not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} {UNOPTIMIZED}"


@pytest.fixture(autouse=True, scope="module")
def small_shapes_reach_int8(request):
    """Most tests use small shapes to stand for large ones, so only a module marked `direct` has the direct way."""
    if not request.node.get_closest_marker("direct"):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("suits_floats", "suits_digits", "suits_integers"):
                patch.setattr(direct, name, lambda *_: False)
            yield
        return
    jax.clear_caches()  # what was compiled for the same shapes without it
    yield
    jax.clear_caches()
