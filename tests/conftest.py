import gc
import os
import zlib
from pathlib import Path

# Workers, the processes that tests start, and later runs all share what has been compiled. JAX reads these on import.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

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

SLOW_PERIOD, COSTLY_PERIOD = 3, 32  # CI runs each such test on one commit in this many
_MAPS = Path("/proc/self/maps")
_ALWAYS_OPTIMIZED = ("rounding", "offline_gpu")
_UNOPTIMIZED = "jax_disable_most_optimizations"


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def pytest_addoption(parser):
    parser.addoption("--unoptimized", action="store_true", help="compile sooner, but for `rounding` and `offline_gpu`")
    parser.addoption("--rotation", metavar="COMMIT", help="of the slow tests, run those that are this hash's turn")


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


def pytest_collection_modifyitems(config, items):
    if (commit := config.getoption("rotation")) is None:
        return

    def period(item):
        if item.get_closest_marker("costly"):
            return COSTLY_PERIOD
        is_always = any(map(item.get_closest_marker, ("offline_gpu", "newest_kernels")))
        return SLOW_PERIOD if item.get_closest_marker("slow") and not is_always else 1

    def waits(item):
        # The cases of one variant share what they compile, so they take their turn together.
        name = str((getattr(item, "callspec", None) and item.callspec.params.get("variant")) or item.nodeid)
        return item.get_closest_marker("lengthy") or (zlib.crc32(name.encode()) + int(commit, 16)) % period(item) != 0

    config.hook.pytest_deselected(items=[item for item in items if waits(item)])
    items[:] = [item for item in items if not waits(item)]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    is_unoptimized = item.config.getoption("unoptimized") and not any(map(item.get_closest_marker, _ALWAYS_OPTIMIZED))
    if jax.config.read(_UNOPTIMIZED) and not is_unoptimized:
        jax.clear_caches()  # whose keys leave this setting out
    if item.get_closest_marker("slow") and _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()  # each compiled kernel maps memory, and Linux allows a process 65,530 maps
        gc.collect()
    jax.config.update(_UNOPTIMIZED, is_unoptimized)
    os.environ[_UNOPTIMIZED.upper()] = str(is_unoptimized)  # for the processes that a test starts
