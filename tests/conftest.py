import gc
import os
from pathlib import Path

# Workers, the processes that tests start, and later runs all share what has been compiled. JAX reads these on import.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The user's own results of `mixpert autotune` must not change a test.
os.environ.setdefault("MIXPERT_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "mixpert"))

import jax
import pytest
from hypothesis import HealthCheck, settings

from mixpert._engines.cpu import library

jax.config.update("jax_num_cpu_devices", 8)  # for the tests of sharding; the others use the first

# The tests run the compiled engine as the default on any processor. Those of `xla` name that.
_NO_ENGINE = isinstance(library.load(), str) and f"backend='cpu' is not available: {library.load()}"
if not _NO_ENGINE:
    os.environ.setdefault(library.KERNEL_VARIABLE, library.loaded().kernel())

# Seeded, and with no deadline, since the first example at a shape compiles.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

pytest.register_assert_rewrite("reference", "checks", "digits")

gc.set_threshold(100_000, 20, 20)  # tracing makes objects by the million, and few of them are garbage

_MAPS = Path("/proc/self/maps")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def pytest_report_header():
    return f"Tests that need the CPU engine are skipped, since {_NO_ENGINE}" if _NO_ENGINE else []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ValueError as error:
        if str(error) == _NO_ENGINE:
            pytest.skip(_NO_ENGINE)
        raise


@pytest.fixture(autouse=True)
def _room_for_compiled_code(request):
    """Each compiled kernel maps memory, and Linux allows a process 65,530 maps."""
    is_long = any(map(request.node.get_closest_marker, ("slow", "exhaustive")))
    if is_long and _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()
